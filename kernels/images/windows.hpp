// Depthwise convolution and pooling, forward and backward, as ops that fuse with their neighbours.
#pragma once

#include "ir/graph.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::kernels {

/// The layouts of `graph` are final. A node with unusual arguments stays.
void expand_windows(ir::Graph& graph, const Sizes& sizes);

}  // namespace fxfarm::kernels
