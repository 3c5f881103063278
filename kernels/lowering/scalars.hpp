// From a program's symbols to a kernel's scalar arguments.
#pragma once

#include <vector>

#include "ir/expr.hpp"

namespace fxfarm::kernels {

/// The expression in the kernel's own scalars, which are added to `scalars` as needed. The caller of the kernel
/// evaluates whatever is more than a polynomial of sizes.
ir::Expr in_scalars(const ir::Expr& expr, std::vector<ir::Expr>& scalars);

}  // namespace fxfarm::kernels
