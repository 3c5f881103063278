// Lets kernels that differ only in their sizes share their code.
#pragma once

#include <span>
#include <vector>

#include "ir/loops/kernel.hpp"
#include "ir/target.hpp"

namespace fxfarm::kernels {

/// Replaces each kernel of a family with one that takes the numbers in which they differ as further scalars, and
/// returns those scalars for each of `kernels`, which must be distinct. An optimizer step then compiles one kernel for
/// all its parameters, and a convolutional network a few for all its batch norms.
std::vector<std::vector<ir::Expr>> share_across_sizes(std::span<ir::Kernel> kernels, ir::Target target);

}  // namespace fxfarm::kernels
