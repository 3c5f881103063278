// Folds batch norm, and any other constant scale and shift of each channel, into the convolution before it.
#pragma once

#include "kernels/products/rewriter.hpp"

namespace fxfarm::kernels::frozen {

void fold_into_convolutions(ir::Graph& graph, const Sizes& sizes, const products::Constants& constants);

}  // namespace fxfarm::kernels::frozen
