#include "kernels/cpu/schedule.hpp"

#include <algorithm>
#include <bit>

#include "kernels/codegen/builder.hpp"
#include "kernels/cpu/prefetch.hpp"

namespace fxfarm::kernels::codegen {
namespace {

/// A value that costs more than this is cheaper to store and load again. Two loads and some arithmetic are not.
constexpr int costliest_recomputation = 12;
/// Longer rows would push the row buffers out of the second-level cache.
constexpr double longest_kept_row = 1 << 17;
/// Columns lie on the stack, and pay only if several rows read them.
constexpr std::int64_t longest_column = 4096;
constexpr double fewest_rows_for_columns = 4;
constexpr std::size_t most_columns = 8;
/// Loops with so few points in all may stay inside the vector loop: they touch the same cache lines.
constexpr double most_points_inside_vectors = 16;
constexpr double fewest_points_in_narrow_tiles = 1 << 14;

void add(Instrs& instrs, int k) {
  if (!contains(instrs, k)) instrs.insert(std::ranges::upper_bound(instrs, k), k);
}

/// Whether the instruction works on doubles along `loop`. A sum of widened floats does not count, and nor does what is
/// made of it outside the sweeps: the rest of such a nest would lose half its lanes for one addition.
bool needs_double_lanes(const Dataflow& flow, int k, int loop) {
  const ir::Instr& instr = flow[k];
  if (instr.dtype != DType::float64 || (flow.varies(k) & only(loop)) == 0) return false;
  if (flow.reduction_loops() == 0) return true;
  return flow.is_in_sweep(k) && (instr.kind != InstrKind::compute || instr.prim != ir::Prim::cast);
}

/// Narrower types ride along in part of a register, and indices may take two.
int register_lanes(const Dataflow& flow, const Instrs& live, int loop, ir::Target target) {
  const bool doubles = std::ranges::any_of(live, [&](int k) { return needs_double_lanes(flow, k, loop); });
  const auto extent = static_cast<std::uint64_t>(likely_extent(flow, loop));
  return static_cast<int>(
      std::min<std::uint64_t>(ir::info(target).vector_bytes / (doubles ? 8 : 4), std::bit_ceil(extent)));
}

/// A tile's code takes several times as long to compile, and in a narrow nest most of it runs on partial tiles.
bool repays_tiles(const Dataflow& flow, const Vectors& tiled) {
  const std::int64_t narrower = std::min(likely_extent(flow, *tiled.loop), likely_extent(flow, *tiled.tile_loop));
  return narrower / tiled.lanes >= 2 || likely_points(flow, ~LoopSet{0}) >= fewest_points_in_narrow_tiles;
}

Vectors choose_vectors(const Dataflow& flow, const Instrs& live, ir::Target target) {
  Vectors best;
  double lowest = total_cost(flow, best, live);
  const auto consider = [&](const Vectors& vectors) {
    const double cost = total_cost(flow, vectors, live);
    if (cost >= lowest) return;
    best = vectors;
    lowest = cost;
  };
  const int loops = static_cast<int>(flow.loops().size());
  for (int loop = loops - 1; loop >= 0; --loop) {
    const int lanes = register_lanes(flow, live, loop, target);
    // The lanes of a vector must agree on the extents of the loops inside it.
    const auto depends = [&](const ir::Loop& inner) { return inner.extent.contains(ir::Expr::loop(loop)); };
    if (lanes == 1 || std::ranges::any_of(flow.loops(), depends)) continue;
    consider({loop, lanes});
    for (int tile_loop = loops - 1; tile_loop >= 0 && flow.reduction_loops() == 0; --tile_loop) {
      if (tile_loop != loop && repays_tiles(flow, {loop, lanes, tile_loop})) consider({loop, lanes, tile_loop});
    }
  }
  return best;
}

void move_innermost(std::vector<int>& order, std::optional<int> loop) {
  std::ranges::stable_partition(order, [&](int other) { return other != loop; });
}

void order_loops(const Dataflow& flow, Schedule& schedule) {
  const Vectors& vectors = schedule.vectors;
  LoopSet inside_vectors = 0;
  for (const bool single_turn : {true, false}) {
    for (int loop = 0; loop < std::ssize(flow.loops()); ++loop) {
      const auto& [extent, reduction] = flow.loops()[loop];
      if ((extent == 1) != single_turn) continue;
      (reduction ? schedule.reduction_loops : schedule.parallel_loops).push_back(loop);
      if (!reduction && vectors.loop && loop > *vectors.loop) inside_vectors |= only(loop);
    }
  }
  move_innermost(schedule.reduction_loops, vectors.loop);
  move_innermost(schedule.parallel_loops, vectors.tile_loop);
  if (vectors.tile_loop || likely_points(flow, inside_vectors) > most_points_inside_vectors) {
    move_innermost(schedule.parallel_loops, vectors.loop);
  }
}

/// The values that `roots` need which satisfy `may_keep` and are too costly to compute again, nearest first.
/// Only instructions for which `counts` holds add to a cost, and `kept` ones are as good as free.
Instrs worth_keeping(const Dataflow& flow, const Vectors& vectors, const Instrs& roots, const Instrs& kept,
                     const std::function<bool(int)>& may_keep, const std::function<bool(int)>& counts) {
  Instrs ends = flow.all(InstrKind::reduce);
  for (const int k : kept) add(ends, k);
  Instrs needed = roots;
  Instrs found;
  for (int k = flow.size() - 1; k >= 0; --k) {
    if (!contains(needed, k)) continue;
    const auto cost = [&] { return cost_of(flow, vectors, filtered(flow.closure({k}, ends), counts)); };
    if (contains(kept, k) || (may_keep(k) && cost() > costliest_recomputation)) {
      add(found, k);
    } else if (!contains(ends, k)) {
      for (const int input : flow.inputs(k)) add(needed, input);
    }
  }
  return found;
}

/// Marks what the last sweep takes from row buffers, and where each is filled.
void recall_from_earlier_sweeps(const Dataflow& flow, const Instrs& roots, Schedule& schedule) {
  const LoopSet reductions = flow.reduction_loops();
  if (likely_points(flow, reductions) > longest_kept_row) return;
  const std::span earlier(schedule.sweeps.data(), schedule.sweeps.size() - 1);
  const auto maker = [&](int k) {
    return std::ranges::find_if(earlier, [&](const Sweep& sweep) { return contains(sweep.instrs, k); });
  };
  Instrs kept;
  for (const Sweep& sweep : earlier) {
    for (const int k : sweep.kept) add(kept, k);
  }
  const auto innermost = [&](int k) {
    return (flow.varies(k) & only(schedule.reduction_loops.back())) != 0 &&
           (!schedule.vectors.loop || varies_by_lane(flow, schedule.vectors, k));
  };
  const auto may_keep = [&](int k) { return innermost(k) && maker(k) != earlier.end(); };
  schedule.sweeps.back().recalled = worth_keeping(flow, schedule.vectors, roots, kept, may_keep, innermost);
  for (const int k : schedule.sweeps.back().recalled) add(maker(k)->kept, k);
}

void plan_sweeps(const Dataflow& flow, Schedule& schedule) {
  const Instrs reduces = filtered(schedule.live, [&](int k) { return flow[k].kind == InstrKind::reduce; });
  const Instrs effects = effects_of(flow);
  for (int level = 1;; ++level) {
    Sweep sweep{.reduces = filtered(reduces, [&](int k) { return flow.level(k) == level; })};
    Instrs roots = filtered(effects, [&](int k) { return flow.is_in_sweep(k) && flow.level(k) == level - 1; });
    if (roots.empty() && sweep.reduces.empty()) return;
    for (const int k : sweep.reduces) {
      for (const int input : flow.inputs(k)) add(roots, input);
    }
    Sweep& added = schedule.sweeps.emplace_back(sweep);
    if (flow.reduction_loops() != 0) recall_from_earlier_sweeps(flow, roots, schedule);
    Instrs ends = reduces;
    for (const int k : added.recalled) add(ends, k);
    added.instrs = flow.closure(roots, ends);
    const auto computed = [&](int k) { return flow.is_in_sweep(k) && !contains(added.recalled, k); };
    added.cost = cost_of(flow, schedule.vectors, filtered(added.instrs, computed)) +
                 cost_of(flow, schedule.vectors, added.reduces);
  }
}

bool has_short_known_extent(const Dataflow& flow, int loop) {
  const ir::Expr& extent = flow.loops()[loop].extent;
  return flow.varies(extent) == 0 && flow.range(extent).upper <= longest_column;
}

void plan_columns(const Dataflow& flow, Schedule& schedule) {
  const std::optional<int> loop = schedule.vectors.loop;
  if (!loop || !schedule.sweeps.empty() || schedule.parallel_loops.empty() || schedule.parallel_loops.back() != *loop ||
      !has_short_known_extent(flow, *loop) || likely_points(flow, ~only(*loop)) < fewest_rows_for_columns) {
    return;
  }
  const auto in_column = [&](int k) { return flow.varies(k) == only(*loop); };
  schedule.columns = worth_keeping(flow, schedule.vectors, effects_of(flow), {}, in_column, in_column);
  schedule.columns.resize(std::min(schedule.columns.size(), most_columns));
}

}  // namespace

Schedule schedule_nest(const Dataflow& flow, ir::Target target) {
  Schedule schedule{.live = flow.closure(effects_of(flow))};
  schedule.vectors = choose_vectors(flow, schedule.live, target);
  order_loops(flow, schedule);
  plan_sweeps(flow, schedule);
  plan_prefetches(flow, schedule);
  plan_columns(flow, schedule);
  schedule.quick_masks = std::ranges::all_of(schedule.live, [&](int k) {
    return !is_access(flow[k]) || ir::info(target).masks(flow.buffers()[flow[k].buffer].dtype);
  });
  schedule.cost_per_point = total_cost(flow, schedule.vectors, schedule.live) / likely_points(flow, ~LoopSet{0});
  return schedule;
}

}  // namespace fxfarm::kernels::codegen
