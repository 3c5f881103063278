#include "kernels/cuda/schedule.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/loops/grids.hpp"
#include "kernels/codegen/grain.hpp"
#include "kernels/cuda/grid_builder.hpp"
#include "kernels/cuda/memory_order.hpp"

namespace fxfarm::kernels::cuda {
namespace {

using codegen::filtered, codegen::only, ir::InstrKind, ir::threads_in_block;

/// An H100 has 132 processors. It is busy with two blocks on each, and full with eight.
constexpr std::int64_t fewest_busy_blocks = 256;
constexpr std::int64_t full_blocks = 1024;
/// A block may declare 48 KiB. With less, several fit on a processor.
constexpr std::int64_t most_shared_bytes = 36 << 10;
/// The elements of a tensor that a thread should have on their way, and the most that it keeps of a row.
constexpr int elements_in_flight = 16;
constexpr int most_held_elements = 32;
/// Copies of a nest's body cost compile time and registers. This bounds lanes times turns times instructions.
constexpr int most_unrolled_instrs = 768;
/// A thread's least share of a chunk. Less would not repay merging the chunks.
constexpr std::int64_t least_units_of_thread = 16;
constexpr std::int64_t longest_brief_row = 1024;
/// Shorter sides would leave most of a tile's threads idle.
constexpr double shortest_side_of_tile = 12;
/// Up to here one thread walks a row of short runs, as a pooling window is.
constexpr double longest_window = 64;

int ceil_power(double number) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::clamp<double>(std::ceil(number), 1, 1 << 30))));
}

class Scheduler {
 public:
  Scheduler(const Dataflow& flow, Accesses accesses)
      : flow_(flow),
        mode_(accesses),
        schedule_{.live = flow.closure(codegen::effects_of(flow))},
        accesses_(filtered(schedule_.live, [&](int k) { return is_access(flow[k]); })),
        along_(consecutive_loop(flow, accesses_)) {}

  bool has_rows() const { return flow_.reduction_loops() != 0 || levels_of(flow_, schedule_.live) > 0; }

  Schedule for_points() {
    if (mode_ == Accesses::plain || !make_tiles()) make_pointwise();
    return std::move(schedule_);
  }

  Schedule for_rows(RowSizes sizes) {
    Rows rows = lay_out_rows(sizes);
    const Expr row_blocks = blocks_of(rows);
    const int levels = levels_of(flow_, schedule_.live);
    schedule_.blocks = {row_blocks};
    if (sizes == RowSizes::few && levels > 0) {
      const Expr by_length = ir::floordiv(rows.sweep.units(), rows.team * least_units_of_thread);
      const Expr by_blocks =
          ir::min(ir::ceil_div(full_blocks, ir::max(row_blocks, 1)), rows.team * least_units_of_thread);
      rows.chunks = ir::max(ir::min(by_length, by_blocks), 1);
      schedule_.blocks.assign(levels + 1, row_blocks * *rows.chunks);
      if (effects_after(flow_, levels).empty()) schedule_.blocks.back() = row_blocks;
      const Expr results = schedule_.parallel.units() * schedule_.parallel.lanes * *rows.chunks;
      for (int level = 1; level <= levels; ++level) {
        schedule_.scratch_bytes =
            schedule_.scratch_bytes + results * (partials_at(level) * std::int64_t{sizeof(double)});
      }
    }
    choose_turns(rows);
    schedule_.style = std::move(rows);
    return std::move(schedule_);
  }

  std::vector<SizeClass> size_classes() {
    const Rows rows = lay_out_rows(RowSizes::few);
    const Expr length = rows.sweep.units() * rows.sweep.lanes;
    std::vector<SizeClass> classes;
    if (rows.is_inner && !flow_.typical_value(length))
      classes.push_back({RowSizes::brief, at_most(length, longest_brief_row)});
    const Expr is_few = at_most(blocks_of(rows), fewest_busy_blocks - 1);
    const Expr is_long = at_most(2 * least_units_of_thread * rows.team, rows.sweep.units());
    if (is_few != 0 && is_long != 0) classes.push_back({RowSizes::few, is_few * is_long});
    if (classes.empty() || classes.back().condition != 1) classes.emplace_back();
    return classes;
  }

 private:
  /// A constant, if the sizes are known well enough.
  Expr at_most(const Expr& a, const Expr& b) const {
    const ir::Range room = flow_.typical_range(b - a);
    return room.lower >= 0 ? 1 : room.upper < 0 ? 0 : Expr::apply(ir::Fn::le, {a, b});
  }

  /// Each sine and cosine brings the long code for huge angles, and takes longer than its memory anyway.
  bool has_angles() const {
    return std::ranges::any_of(schedule_.live,
                               [&](int k) { return flow_[k].prim == ir::Prim::sin || flow_[k].prim == ir::Prim::cos; });
  }

  int use_vectors(int most_lanes, bool whole) {
    if (mode_ != Accesses::vectors || !along_ || has_angles()) return 1;
    Vectors vectors = vectors_along(flow_, accesses_, *along_, most_lanes, whole);
    schedule_.multiples = std::move(vectors.multiples);
    return vectors.lanes;
  }

  int most_turns(int lanes) const {
    if (mode_ == Accesses::plain || has_angles()) return 1;
    return std::max(most_unrolled_instrs / (lanes * std::max(static_cast<int>(schedule_.live.size()), 1)), 1);
  }

  bool updates_in_place() const {
    return std::ranges::any_of(
        accesses_, [&](int k) { return flow_[k].kind == InstrKind::load && flow_.buffers()[flow_[k].buffer].written; });
  }

  void make_pointwise() {
    const int lanes = use_vectors(codegen::widest_grid_lanes, /*whole=*/false);
    schedule_.parallel = walk_of(flow_, ~codegen::LoopSet{0}, along_, lanes);
    Pointwise style;
    if (lanes > 1) {
      const Expr& extent = flow_.loops()[*along_].extent;
      style.has_tail = !ir::exact_quotient(extent, lanes) && std::ranges::count(schedule_.multiples, extent) == 0;
    } else if (!updates_in_place() && likely_points(flow_, ~codegen::LoopSet{0}) > threads_in_block) {
      // Turns past the end load the last element again, so nothing may be writing it.
      schedule_.turns = std::min(4, most_turns(4));
    }
    schedule_.style = style;
    schedule_.blocks = {ir::ceil_div(schedule_.parallel.units(), std::int64_t{threads_in_block} * schedule_.turns)};
  }

  bool make_tiles() {
    if (!along_ || likely_extent(flow_, *along_) < shortest_side_of_tile) return false;
    Instrs turned = filtered(accesses_, [&](int k) {
      const std::size_t operands = flow_[k].kind == InstrKind::store ? 1 : 0;
      return flow_.inputs(k).size() == operands && (flow_.varies(flow_[k].index) & only(*along_)) != 0 &&
             !is_consecutive(flow_, k, *along_);
    });
    const std::optional<int> across = consecutive_loop(flow_, turned);
    if (!across || likely_extent(flow_, *across) < shortest_side_of_tile) return false;
    std::erase_if(turned, [&](int k) { return !is_consecutive(flow_, k, *across); });

    // A warp should move 128 bytes at once.
    const bool is_narrow = std::ranges::all_of(turned, [&](int k) { return ir::byte_size(flow_[k].dtype) <= 2; });
    const bool is_large = std::min(likely_extent(flow_, *along_), likely_extent(flow_, *across)) >= 2 * warp_threads;
    const int side = is_narrow && is_large ? 2 * warp_threads : warp_threads;
    std::int64_t bytes = 0;
    std::erase_if(turned, [&](int k) {
      bytes += std::int64_t{side} * (side + 1) * ir::byte_size(flow_[k].dtype);
      return bytes > most_shared_bytes;
    });

    Walk& walk = schedule_.parallel = walk_of(flow_, ~(only(*along_) | only(*across)), {}, 1);
    for (const int loop : {*across, *along_}) {
      walk.loops.push_back(loop);
      walk.extents.push_back(walk_of(flow_, only(loop), loop, side).units());
    }
    schedule_.style = Tiles{side, std::move(turned)};
    schedule_.blocks = {walk.units()};
    return true;
  }

  /// A result, and for `argmin` and `argmax` a position.
  std::int64_t partials_at(int level) const {
    const Instrs reduces = reduces_at(flow_, schedule_.live, level);
    return std::ssize(reduces) +
           std::ranges::count_if(reduces, [&](int k) { return ir::yields_position(flow_[k].reducer); });
  }

  /// How many lanes of partial results each thread of a block can have in shared memory.
  int room_for_lanes() const {
    std::int64_t bytes = 1;
    for (int level = 1; level <= levels_of(flow_, schedule_.live); ++level) {
      std::int64_t own = 0;
      for (const int k : reduces_at(flow_, schedule_.live, level)) {
        own += std::max(ir::byte_size(flow_[flow_[k].operands[0]].dtype), 4) +
               (ir::yields_position(flow_[k].reducer) ? 8 : 0);
      }
      bytes = std::max(bytes, own);
    }
    return static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(most_shared_bytes / (threads_in_block * bytes))));
  }

  Rows lay_out_rows(RowSizes sizes) {
    const codegen::LoopSet reductions = flow_.reduction_loops();
    const double length = likely_points(flow_, reductions);
    const bool is_along_rows = along_ ? (reductions & only(*along_)) != 0 : likely_points(flow_, ~reductions) < length;
    const bool is_window = along_ && length <= longest_window && likely_extent(flow_, *along_) < 8 &&
                           length > likely_extent(flow_, *along_);
    Rows rows{.is_inner = is_along_rows && !is_window};
    const int lanes = is_window && is_along_rows
                          ? 1
                          : use_vectors(rows.is_inner ? codegen::widest_grid_lanes : room_for_lanes(), /*whole=*/true);
    schedule_.parallel = walk_of(flow_, ~reductions, along_, lanes);
    rows.sweep = walk_of(flow_, reductions, along_, lanes);

    const double units = length / rows.sweep.lanes;
    const double row_units = likely_points(flow_, ~reductions) / schedule_.parallel.lanes;
    if (rows.is_inner && !flow_.typical_value(rows.sweep.units())) {
      rows.team = sizes == RowSizes::brief ? warp_threads : threads_in_block;
    } else if (rows.is_inner) {
      const int by_length = ceil_power(length / (lanes > 1 ? elements_in_flight : elements_in_flight / 2));
      rows.team = std::clamp(by_length, std::min(ceil_power(units), warp_threads), threads_in_block);
    } else if (!is_window && room_for_lanes() > 0 && row_units < threads_in_block * full_blocks) {
      rows.team = std::min(threads_in_block / std::min(ceil_power(row_units), warp_threads), ceil_power(units / 8));
    }
    return rows;
  }

  Expr blocks_of(const Rows& rows) const {
    return ir::ceil_div(schedule_.parallel.units(), threads_in_block / rows.team);
  }

  void choose_turns(Rows& rows) {
    const int lanes = std::max(rows.sweep.lanes, schedule_.parallel.lanes);
    const int most = std::min({most_turns(lanes), most_held_elements / lanes, elements_in_flight / 2});
    const ir::Range units = flow_.range(rows.sweep.units());
    rows.is_held = !rows.chunks && units.lower > 0 && units.upper <= std::int64_t{rows.team} * most;
    schedule_.turns = rows.is_held ? static_cast<int>((units.upper + rows.team - 1) / rows.team)
                                   : std::min(most, elements_in_flight / lanes);
  }

  const Dataflow& flow_;
  Accesses mode_;
  Schedule schedule_;
  Instrs accesses_;
  std::optional<int> along_;
};

}  // namespace

Instrs reduces_at(const Dataflow& flow, const Instrs& live, int level) {
  return filtered(live, [&](int k) { return flow[k].kind == InstrKind::reduce && flow.level(k) == level; });
}

int levels_of(const Dataflow& flow, const Instrs& live) {
  int levels = 0;
  for (const int k : live) levels = std::max(levels, flow.level(k));
  return levels;
}

Instrs effects_after(const Dataflow& flow, int level) {
  return filtered(codegen::effects_of(flow), [&](int k) { return flow.is_in_sweep(k) && flow.level(k) == level; });
}

std::vector<SizeClass> size_classes(const Dataflow& flow) {
  Scheduler scheduler(flow, Accesses::vectors);
  return scheduler.has_rows() ? scheduler.size_classes() : std::vector<SizeClass>(1);
}

Schedule schedule_nest(const Dataflow& flow, RowSizes sizes, Accesses accesses) {
  Scheduler scheduler(flow, accesses);
  return scheduler.has_rows() ? scheduler.for_rows(sizes) : scheduler.for_points();
}

}  // namespace fxfarm::kernels::cuda
