// Writes a schedule back as a graph.
#pragma once

#include "ir/graph.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::kernels {

/// The graph with an `ir::fused_op` node for each cluster. A group takes whole tensors, and holds its own copy of each
/// view and inlined op that it needs. Its ops keep their hints, and the group has those that they all share.
ir::Graph group_nodes(const ir::Graph& graph, const Sizes& sizes);

}  // namespace fxfarm::kernels
