// Frees the tensors that writes replace from their other readers.
#pragma once

#include <set>

#include "ir/graph.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::passes {

/// Afterwards nothing reads the first argument of a write behind it. A later reader gets a copy of just its part, or
/// if that is no cheaper the write gets a copy of the whole, as it does of any input but the `updated_inputs`. Earlier
/// readers get windows, so that the plan can tell what they read, and so that each step has the same kernels.
void settle_readers(ir::Graph& graph, const kernels::Sizes& sizes, const std::set<ir::ValueId>& updated_inputs);

}  // namespace fxfarm::passes
