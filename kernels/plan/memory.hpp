// Memory planning: where each tensor that a kernel writes lies, and when each value is let go.
#pragma once

#include "ir/plan/plan.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::kernels {

/// Adds `allocate` steps, `release` lists and the arena to the steps of a draft. A tensor goes into the arena unless
/// it may outlive the run: as an output, or in the hands of an op that the op table does not know.
void plan_memory(ir::Plan& plan, const Sizes& sizes);

}  // namespace fxfarm::kernels
