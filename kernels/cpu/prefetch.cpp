#include "kernels/cpu/prefetch.hpp"

#include <algorithm>

#include "kernels/cpu/sweeps.hpp"

namespace fxfarm::kernels::codegen {
namespace {

/// Fewer points are likely to lie in the caches already.
constexpr double fewest_prefetched_points = 1 << 19;
/// The next row of each operand must fit in the second-level cache beside this one.
constexpr double longest_prefetched_row = 1 << 13;
/// The same for the next slab of an outer reduction: all that one turn of the loop around it reads.
constexpr double largest_prefetched_slab = 1 << 18;
/// What an outer reduction fetches of its own strip, where slabs are too large.
constexpr int rows_ahead = 12;
constexpr int bytes_ahead_in_stream = 2048;
/// With fewer lanes, a tile's share of a block is less than a line.
constexpr int fewest_tile_lanes = 8;

Instrs accesses(const Dataflow& flow, const Instrs& instrs, const std::function<bool(int)>& keep) {
  return filtered(
      instrs, [&](int k) { return is_access(flow[k]) && flow.inputs(k).size() == flow[k].operands.size() && keep(k); });
}

bool is_consecutive(const Dataflow& flow, int k, int loop) { return flow.stride(flow[k].index, loop) == Expr(1); }
bool moves_with(const Dataflow& flow, int k, int loop) { return flow.stride(flow[k].index, loop).value_or(0) != 0; }
Value stride_of(const Scope& scope, int k, int loop) {
  return scope.scalar(*scope.flow().stride(scope.flow()[k].index, loop));
}

/// A broadcast operand stays in the caches.
bool is_large(const Dataflow& flow, int k) { return likely_points(flow, flow.varies(k)) >= fewest_prefetched_points; }

void fetch(const Value& first, int elements, Cache level = Cache::second_level) {
  for (int at = 0; at < elements; at += ir::cache_line / ir::byte_size(first.dtype())) {
    first.builder().prefetch(first + at, level);
  }
}

/// Only the first sweep of a row reads memory and only the last writes it, so it would idle in between. The costliest
/// sweep therefore fetches the next row.
void plan_rows(const Dataflow& flow, Schedule& schedule) {
  if (schedule.sweeps.size() < 2 || schedule.parallel_loops.empty() ||
      likely_points(flow, flow.reduction_loops()) > longest_prefetched_row) {
    return;
  }
  std::ranges::max_element(schedule.sweeps, {}, &Sweep::cost)->prefetched = accesses(flow, schedule.live, [&](int k) {
    return moves_with(flow, k, schedule.parallel_loops.back()) && is_consecutive(flow, k, *schedule.vectors.loop);
  });
}

/// The loop around the strips of an outer reduction, if each of its turns reads one small stretch of memory.
std::optional<int> slab_loop(const Dataflow& flow, const Schedule& schedule, int k) {
  const std::vector<int>& loops = schedule.parallel_loops;
  const int across = *schedule.vectors.loop, down = schedule.reduction_loops.back();
  if (loops.size() < 2 || loops.back() != across || !moves_with(flow, k, loops.end()[-2]) ||
      flow.stride(flow[k].index, down) != flow.loops()[across].extent ||
      likely_points(flow, flow.reduction_loops() & ~only(down)) > 1 ||
      likely_points(flow, only(across) | only(down)) > largest_prefetched_slab) {
    return std::nullopt;
  }
  return loops.end()[-2];
}

/// The strips of one slab fetch the next in the order of memory, which is up to twice as fast as their own order.
Value ahead_of_strip(const Scope& scope, const Schedule& schedule, int k) {
  const int down = schedule.reduction_loops.back();
  const std::optional<int> slabs = slab_loop(scope.flow(), schedule, k);
  if (!slabs) return stride_of(scope, k, down) * rows_ahead;
  const Position& at = scope.position();
  const Value column = at.loops[*schedule.vectors.loop], row = at.loops[down];
  return stride_of(scope, k, *slabs) + column * (longest_extent(scope, down) - 1) +
         row * (at.lanes - stride_of(scope, k, down));
}

}  // namespace

void plan_prefetches(const Dataflow& flow, Schedule& schedule) {
  const Vectors& vectors = schedule.vectors;
  if (!vectors.loop || likely_points(flow, ~LoopSet{0}) < fewest_prefetched_points) return;
  const auto streams = [&](int k) { return is_consecutive(flow, k, *vectors.loop) && is_large(flow, k); };
  if (flow.loops()[*vectors.loop].reduction) return plan_rows(flow, schedule);
  if (vectors.tile_loop) {
    if (vectors.lanes < fewest_tile_lanes) return;
    schedule.prefetched = accesses(flow, schedule.live, [&](int k) {
      return is_transposed(flow, vectors, k) || (streams(k) && moves_with(flow, k, *vectors.tile_loop));
    });
  } else if (flow.reduction_loops() == 0) {
    if (schedule.parallel_loops.back() == *vectors.loop) schedule.prefetched = accesses(flow, schedule.live, streams);
  } else if (likely_points(flow, only(schedule.reduction_loops.back())) > 2 * rows_ahead) {
    for (Sweep& sweep : schedule.sweeps) {
      sweep.prefetched = accesses(flow, sweep.instrs, [&](int k) {
        return streams(k) && moves_with(flow, k, schedule.reduction_loops.back());
      });
    }
  }
}

void prefetch_in_stream(const Scope& scope, const Schedule& schedule) {
  for (const int k : schedule.prefetched) {
    const Value address = scope.address(k);
    fetch(address + bytes_ahead_in_stream / ir::byte_size(address.dtype()), scope.position().lanes);
  }
}

void prefetch_in_sweep(const Scope& scope, const Schedule& schedule, const Sweep& sweep) {
  for (const int k : sweep.prefetched) {
    const bool by_rows = scope.flow().loops()[*schedule.vectors.loop].reduction;
    const Value ahead =
        by_rows ? stride_of(scope, k, schedule.parallel_loops.back()) : ahead_of_strip(scope, schedule, k);
    fetch(scope.address(k) + ahead, scope.position().lanes);
  }
}

void prefetch_in_tile(const Scope& block, const Schedule& schedule, const Value& tile) {
  const Vectors& vectors = schedule.vectors;
  const int lines = vectors.lanes * vectors.lanes / block_side;
  for (const int k : schedule.prefetched) {
    const Value pitch =
        stride_of(block, k, is_transposed(block.flow(), vectors, k) ? *vectors.loop : *vectors.tile_loop);
    for (int line = 0; line < lines; ++line) fetch(block.address(k) + (tile * lines + line) * pitch, block_side);
  }
}

}  // namespace fxfarm::kernels::codegen
