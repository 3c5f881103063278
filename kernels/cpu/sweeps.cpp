#include "kernels/cpu/sweeps.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/codegen/accumulators.hpp"
#include "kernels/cpu/prefetch.hpp"
#include "kernels/cpu/vector_loop.hpp"

namespace fxfarm::kernels::codegen {
namespace {

/// Larger row buffers go to the thread's scratch area.
constexpr std::int64_t most_stack_bytes = 1 << 16;
constexpr int row_scratch_area = 0;

/// An accumulator takes this many terms before it is settled. Equal terms, the worst case, then lose about 4 ulp.
constexpr std::int64_t turns_in_block = 32;

/// A light sweep waits for its accumulators, unless it has several of each.
int registers_for_sweep(const Sweep& sweep) {
  if (sweep.reduces.empty() || sweep.cost > 32) return 1;
  return sweep.cost > 12 ? 2 : 4;
}

bool sweeps_vectors(const Dataflow& flow, const Schedule& schedule) {
  return schedule.vectors.loop && flow.loops()[*schedule.vectors.loop].reduction;
}

/// The room for one run of `loop` in a row buffer. A masked vector is kept whole.
Value padded_extent(const Scope& scope, const Schedule& schedule, int loop) {
  const Value extent = longest_extent(scope, loop);
  const int lanes = schedule.vectors.lanes;
  return loop == schedule.vectors.loop ? (extent + (lanes - 1)) & -lanes : extent;
}

class SweepEmitter {
 public:
  SweepEmitter(const Scope& row, const Schedule& schedule, const Sweep& sweep, const RowBuffers& rows)
      : b_(row.builder()),
        flow_(row.flow()),
        schedule_(schedule),
        sweep_(sweep),
        rows_(rows),
        accumulators_(b_, flow_, sweep.reduces),
        row_lanes_(row.position().lanes),
        vectorised_(sweeps_vectors(flow_, schedule)),
        registers_(vectorised_ ? registers_to_fill(flow_, schedule.vectors, registers_for_sweep(sweep)) : 1),
        block_(turns_in_block * (vectorised_ ? registers_ * schedule.vectors.lanes : 1)),
        settles_(accumulators_.has_floating_sums() && is_long()) {}

  void emit(Scope& row) const {
    Values state = accumulators_.start(vectorised_ ? schedule_.vectors.lanes : row_lanes_);
    if (settles_) state = accumulators_.with_totals(state);
    state = run_loops(row, 0, state);
    if (settles_) state = accumulators_.without_totals(state);
    accumulators_.finish(accumulators_.narrow(state, row_lanes_), row);
  }

 private:
  bool is_long() const {
    double turns = 1;
    for (const int loop : schedule_.reduction_loops) {
      const int lanes = loop == schedule_.vectors.loop ? registers_ * schedule_.vectors.lanes : 1;
      turns *= std::ceil(static_cast<double>(flow_.range(flow_.loops()[loop].extent).upper) / lanes);
    }
    return turns > 2 * turns_in_block;
  }

  Values run_loops(const Scope& scope, std::size_t depth, const Values& state) const {
    if (schedule_.reduction_loops.empty()) return accumulators_.add(state, scope);
    const int loop = schedule_.reduction_loops[depth];
    const Value extent = scope.scalar(flow_.loops()[loop].extent);
    if (depth + 1 == schedule_.reduction_loops.size()) return run_blocks(scope, loop, extent, state);
    return b_.loop(0, extent, 1, state, [&](const Value& index, const Values& now) {
      Scope inner = scope.at(loop, index);
      inner.advance(sweep_.instrs);
      return run_loops(inner, depth + 1, now);
    });
  }

  Values run_blocks(const Scope& scope, int loop, const Value& extent, const Values& state) const {
    if (!settles_) return run_span(scope, loop, {0, extent}, state);
    const auto run_block = [&](const Span& span, Values all) {
      const auto totals = all.begin() + static_cast<std::ptrdiff_t>(accumulators_.partial_count());
      std::ranges::copy(run_span(scope, loop, span, Values(all.begin(), totals)), all.begin());
      return accumulators_.settle(all);
    };
    if (flow_.range(flow_.loops()[loop].extent).upper <= 2 * block_) return run_block({0, extent}, state);
    return b_.loop(0, extent, block_, state, [&](const Value& first, const Values& now) {
      return run_block({first, min(first + block_, extent)}, now);
    });
  }

  Values run_span(const Scope& scope, int loop, const Span& span, Values partials) const {
    const VectorStep step = [&](Scope& inner, const Values& now) { return run_turn(inner, now); };
    if (!vectorised_) {
      return b_.loop(span.begin, span.end, 1, partials, [&](const Value& index, const Values& now) {
        Scope inner = scope.at(loop, index);
        return step(inner, now);
      });
    }
    const int lanes = schedule_.vectors.lanes;
    for (const LoopPiece& loop_piece : cut_into_pieces(scope, schedule_, span, registers_, sweep_.cost)) {
      if (loop_piece.lanes == lanes) {
        partials = run_piece(scope, loop, loop_piece, partials, step);
      } else {
        const Values wide = run_piece(scope, loop, loop_piece, accumulators_.start(loop_piece.lanes), step);
        partials = accumulators_.merge(partials, accumulators_.narrow(wide, lanes));
      }
    }
    return partials;
  }

  Values run_turn(Scope& scope, const Values& partials) const {
    const int lanes = scope.position().lanes;
    for (const int k : sweep_.recalled) scope.give(k, b_.load(row_slot(scope, k), lanes));
    scope.advance(sweep_.instrs);
    for (const int k : sweep_.kept) b_.store(row_slot(scope, k), broadcast(scope[k], lanes));
    prefetch_in_sweep(scope, schedule_, sweep_);
    return accumulators_.add(partials, scope);
  }

  Value row_slot(const Scope& scope, int k) const {
    Value offset = 0;
    for (const int loop : schedule_.reduction_loops) {
      offset = offset * padded_extent(scope, schedule_, loop) + scope.position().loops[loop];
    }
    return rows_.at(k) + offset * row_lanes_;
  }

  Builder& b_;
  const Dataflow& flow_;
  const Schedule& schedule_;
  const Sweep& sweep_;
  const RowBuffers& rows_;
  Accumulators accumulators_;
  /// The lanes along a parallel loop.
  int row_lanes_;
  /// Whether the lanes lie along a reduction loop instead.
  bool vectorised_;
  int registers_;
  /// The turns of the innermost loop between two settlings.
  std::int64_t block_;
  bool settles_;
};

}  // namespace

Value longest_extent(const Scope& scope, int loop) {
  const auto first_turn = [](const Expr& leaf) { return leaf.fn() == ir::Fn::loop ? Expr(0) : leaf; };
  return scope.scalar(ir::substitute(scope.flow().loops()[loop].extent, first_turn));
}

RowBuffers make_row_buffers(const Scope& scope, const Schedule& schedule, int lanes) {
  Builder& b = scope.builder();
  Value elements = b.constant(sweeps_vectors(scope.flow(), schedule) ? 1 : lanes);
  for (const int loop : schedule.reduction_loops) elements = elements * padded_extent(scope, schedule, loop);
  RowBuffers rows;
  Value bytes = b.constant(0);
  for (const Sweep& sweep : schedule.sweeps) {
    for (const int k : sweep.kept) {
      rows[k] = bytes;
      bytes = bytes + ((elements * ir::byte_size(scope.flow()[k].dtype) + (ir::cache_line - 1)) & -ir::cache_line);
    }
  }
  if (rows.empty()) return rows;
  const Value memory = bytes.constant().value_or(INT64_MAX) <= most_stack_bytes
                           ? b.stack(DType::uint8, *bytes.constant())
                           : b.scratch(row_scratch_area, DType::uint8, bytes);
  for (auto& [k, row] : rows) row = reinterpret(memory + row, scope.flow()[k].dtype);
  return rows;
}

void emit_sweeps(Scope& scope, const Schedule& schedule, const RowBuffers& rows) {
  for (const Sweep& sweep : schedule.sweeps) {
    SweepEmitter(scope, schedule, sweep, rows).emit(scope);
    scope.advance(schedule.live);
  }
}

}  // namespace fxfarm::kernels::codegen
