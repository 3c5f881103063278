// Emits `ir::Expr`.
#pragma once

#include <functional>

#include "ir/expr.hpp"
#include "kernels/codegen/builder.hpp"

namespace fxfarm::kernels::codegen {

/// The value of `expr`: int64, or float64 if it is real. `variable` gives the int64 scalar or vector of each i<k> and
/// v<k> in it; scalar arguments need no help. A zero divisor counts as 1: only empty loops and masked lanes have one.
Value emit_expr(Builder& b, const ir::Expr& expr, const std::function<Value(const ir::Expr& leaf)>& variable = {});

/// What a nest knows about the expressions in it.
struct ExprFacts {
  /// The value of a part that is already emitted, else none. It knows each i<k> and v<k>.
  std::function<Value(const ir::Expr& part)> known;
  std::function<ir::Range(const ir::Expr& part)> range;
};

/// As `emit_expr`, but in the cheapest dtype: conditions are bool. Vectors, and on a GPU scalars too, are int32 where
/// their range allows.
Value emit_narrow_expr(Builder& b, const ir::Expr& expr, const ExprFacts& facts);

/// The dtype for a vector of integers in `range`.
DType narrowest_index_dtype(ir::Range range);

}  // namespace fxfarm::kernels::codegen
