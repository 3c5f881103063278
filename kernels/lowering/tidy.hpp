// Restates the layouts that tracing leaves, so that more results are provably dense and can get a kernel.
#pragma once

#include "ir/graph.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::kernels {

/// Drops the `max(1, size)` that PyTorch puts into strides for the sake of empty tensors. Closes the gaps of a result
/// that inherited them from a slice, as that of `copy` does, if nothing can tell.
void tidy_layouts(ir::Graph& graph, const Sizes& sizes);

}  // namespace fxfarm::kernels
