// The scalar operations of kernels, with eager's semantics, on scalars and vectors alike.
#pragma once

#include "ir/prim.hpp"
#include "kernels/codegen/builder.hpp"

namespace fxfarm::kernels::codegen {

/// `Tensor.to`: between any two dtypes that have kernels, the half types too.
Value cast(const Value& value, DType dtype);

/// The same for a sum, difference, product or quotient of values of `dtype`. Its NaNs need no care.
Value cast_arithmetic(const Value& result, DType dtype);
/// `select`, in the form that is cheapest for the dtype.
Value select_stored(const Value& condition, const Value& then, const Value& otherwise);

int operand_count(ir::Prim prim);

/// Any `prim` but `cast`. Lanes where `mask` is false raise no failure.
Value apply(ir::Prim prim, const Values& operands, const Value& mask = {});

}  // namespace fxfarm::kernels::codegen
