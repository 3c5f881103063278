// Chooses the matrix products, convolutions and attention that get generated code.
#pragma once

#include "kernels/products/rewriter.hpp"

namespace fxfarm::kernels::products {

/// Replaces them by `product_op` and `attention_op` nodes and the plain ops around those. The layouts of `graph` are
/// final.
void select(ir::Graph& graph, const Sizes& sizes, ir::Target target, const Constants& constants);

}  // namespace fxfarm::kernels::products
