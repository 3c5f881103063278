// Convolutions without groups as products. The windows are read where they lie, in a copy of the image with a border.
#pragma once

#include "kernels/products/rewriter.hpp"

namespace fxfarm::kernels::products {

/// Each returns false, and adds nothing, if it leaves the whole node to ATen.
bool replace_convolution(ProductRewriter& rewriter, const ir::Node& node);
bool replace_convolution_backward(ProductRewriter& rewriter, const ir::Node& node);

}  // namespace fxfarm::kernels::products
