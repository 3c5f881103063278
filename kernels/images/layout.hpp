// Carries the channels-last layout through convolutional networks.
#pragma once

#include "ir/program.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::kernels {

/// Gives the results of convolutions, and what is computed from them, channels as their innermost dimension. That
/// includes tensors saved for the backward graph. Whatever could tell (an output, an unknown op, a view that needs the
/// old strides) reads a copy in the old layout. The copies that nothing reads are left for grouping to drop.
void choose_layouts(ir::Program& program, const Sizes& sizes);

/// Gapless, with dimension 1 innermost and the others in order.
ir::Type channels_last(ir::DType dtype, const ir::Shape& sizes);

}  // namespace fxfarm::kernels
