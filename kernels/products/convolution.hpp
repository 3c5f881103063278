// Convolutions without groups as products. The windows are read where they lie, in a copy of the image with a border.
#pragma once

#include "kernels/products/rewriter.hpp"

namespace fxfarm::kernels::products {

/// Each returns false, and adds nothing, if it leaves the whole node to ATen.
bool replace_convolution(Rewriter& rewriter, const ir::Node& node);
bool replace_convolution_backward(Rewriter& rewriter, const ir::Node& node);

/// Views a vector so that it broadcasts along as many dimensions after its own.
ir::Ref by_channel(Rewriter& rewriter, ir::Arg vector, int later_dimensions);

}  // namespace fxfarm::kernels::products
