// Emits `ir::Expr`.
#pragma once

#include <functional>

#include "ir/expr.hpp"
#include "kernels/codegen/builder.hpp"

namespace fxfarm::kernels::codegen {

/// The value of `expr`: int64, or float64 if it is real. `variable` gives the int64 scalar or vector of each i<k> and
/// v<k> in it; scalar arguments need no help. A zero divisor counts as 1: only empty loops and masked lanes have one.
Value emit_expr(Builder& b, const ir::Expr& expr, const std::function<Value(const ir::Expr& leaf)>& variable = {});

}  // namespace fxfarm::kernels::codegen
