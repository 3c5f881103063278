// Restates chains of writes to parts of a tensor so that they can happen in place.
#pragma once

#include <span>

#include "ir/convention.hpp"
#include "ir/graph.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::kernels::writes {

/// Writes each long chain, and each that leads from a mutated input to its new value, with the ops of writes/ops.hpp.
/// Short ones stay: they fuse into one pass over the tensor.
void restate_chains(ir::Graph& graph, const Sizes& sizes, std::span<const ir::Mutation> mutations);

}  // namespace fxfarm::kernels::writes
