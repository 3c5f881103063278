// Restates what tracing leaves in forms that suit lowering.
#pragma once

#include "ir/graph.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::kernels {

/// Drops the `max(1, size)` that PyTorch puts into strides for the sake of empty tensors. Closes the gaps of a result
/// that inherited them from a slice, as that of `copy` does, if nothing can tell.
void tidy_layouts(ir::Graph& graph, const Sizes& sizes);

/// Turns `split` and `unbind` into a view for each result, so that a group holds only those that it reads.
void separate_views(ir::Graph& graph, const Sizes& sizes);

}  // namespace fxfarm::kernels
