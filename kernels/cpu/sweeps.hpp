// Emits the reduction loops of a nest, at one point or vector of its parallel loops.
#pragma once

#include <map>

#include "kernels/codegen/instrs.hpp"
#include "kernels/cpu/schedule.hpp"

namespace fxfarm::kernels::codegen {

/// For each value that is kept between sweeps, a pointer to memory of this thread.
using RowBuffers = std::map<int, Value>;

/// For parallel vectors of up to `lanes` lanes. Every parallel loop that an extent depends on counts as zero.
RowBuffers make_row_buffers(const Scope& scope, const Schedule& schedule, int lanes);

/// Runs every sweep and all that follows from it.
void emit_sweeps(Scope& scope, const Schedule& schedule, const RowBuffers& rows);

/// The extent of `loop` in the first turn of the loops around it, which is its longest.
Value longest_extent(const Scope& scope, int loop);

}  // namespace fxfarm::kernels::codegen
