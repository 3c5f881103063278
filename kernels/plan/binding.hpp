// Between a kernel that speaks of a plan's values and symbols, and one that has buffers and scalars of its own.
#pragma once

#include <span>

#include "ir/plan/plan.hpp"

namespace fxfarm::kernels {

/// The kernel of `step`, with values in place of buffers and the plan's symbols in place of scalars.
ir::Kernel unbind_from_step(ir::Kernel kernel, const ir::Step& step);

/// The inverse, which sets the operands and scalars of `step`. A product with one epilogue gets all its sizes as
/// scalars, so that products of any shape share it.
ir::Kernel bind_to_step(ir::Kernel kernel, ir::Step& step, std::span<const ir::Type> types);

}  // namespace fxfarm::kernels
