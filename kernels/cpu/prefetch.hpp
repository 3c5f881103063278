// Fetches ahead in large nests. The processor's own prefetcher follows few streams, and stops at the end of each page.
#pragma once

#include "kernels/codegen/instrs.hpp"
#include "kernels/cpu/schedule.hpp"

namespace fxfarm::kernels::codegen {

/// A transposing nest that prefetches walks in square blocks with this side.
inline constexpr int block_side = 64;

/// Fills in `prefetched`, of the schedule or of its sweeps.
void plan_prefetches(const Dataflow& flow, Schedule& schedule);

/// In each turn of the vector loop of a nest without sweeps or tiles.
void prefetch_in_stream(const Scope& scope, const Schedule& schedule);

/// In each turn of a sweep.
void prefetch_in_sweep(const Scope& scope, const Schedule& schedule, const Sweep& sweep);

/// Share number `tile` of the block whose corner is `block`, in the order of memory.
void prefetch_in_tile(const Scope& block, const Schedule& schedule, const Value& tile);

}  // namespace fxfarm::kernels::codegen
