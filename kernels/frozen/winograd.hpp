// 3x3 convolutions by Winograd's F(2x2, 3x3), which needs 16 products for each 2x2 pixels where the plain sum needs 36.
//
// Only for frozen weights: their transform would cost a small batch more than it saves, and an infinite pixel gives NaN
// in the results that eager makes infinite.
#pragma once

#include "kernels/products/rewriter.hpp"

namespace fxfarm::kernels::frozen {

void use_winograd(ir::Graph& graph, const Sizes& sizes, ir::Target target, products::Constants constants);

}  // namespace fxfarm::kernels::frozen
