// Sets the parts of a backward graph apart, so that no kernel spans two. ir/parts.hpp says what they are.
#pragma once

#include <vector>

#include "ir/convention.hpp"
#include "ir/graph.hpp"

namespace fxfarm::kernels {

/// Leaves, for each part in the order in which gradients flow, its junctions and then an `ir::part_op` that takes saved
/// values and their sums. A graph without junctions stays as it is.
void separate_parts(ir::Graph& backward, const ir::Convention& convention);

/// Of a graph that `separate_parts` has left.
std::vector<ir::Graph*> graphs_of_parts(ir::Graph& backward);

}  // namespace fxfarm::kernels
