// Folds batch norm, and any other constant scale and shift of each channel, into the convolution before it.
#pragma once

#include "kernels/products/rewriter.hpp"

namespace fxfarm::kernels::frozen {

/// The new weights and biases join `constants`.
void fold_into_convolutions(ir::Graph& graph, const Sizes& sizes, ir::Target target, products::Constants& constants);

}  // namespace fxfarm::kernels::frozen
