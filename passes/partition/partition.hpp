// Splits a joint graph into a forward and a backward graph.
#pragma once

#include "ir/program.hpp"

namespace fxfarm::passes {

/// Saves the cheapest set of tensors from which the backward graph can compute the rest that it needs. An inference
/// graph only changes its level.
void partition(ir::Program& program);

/// Stops saving what the backward graph no longer reads, as after decomposing, and computing what was only saved.
void drop_unread_saved_values(ir::Program& program);

}  // namespace fxfarm::passes
