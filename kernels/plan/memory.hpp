// Memory planning: when each value is let go, and which values share a block of the arena.
#pragma once

#include "ir/plan.hpp"

namespace fxfarm::kernels {

/// Fills in the `release` lists of the plan's own steps. A value is released with the last of its views.
void plan_memory(ir::Plan& plan);

}  // namespace fxfarm::kernels
