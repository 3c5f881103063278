// The scalar operations of kernels, with eager's semantics, on scalars and vectors alike.
#pragma once

#include "ir/prim.hpp"
#include "kernels/codegen/builder.hpp"

namespace fxfarm::kernels::codegen {

/// `Tensor.to`: between any two dtypes that have kernels, the half types too.
Value cast(const Value& value, DType dtype);

/// A float32 after a `cast` to `dtype` and back.
Value round_to(const Value& value, DType dtype);

int operand_count(ir::Prim prim);

/// Any `prim` but `cast`. Lanes where `mask` is false raise no failure.
Value apply(ir::Prim prim, const Values& operands, const Value& mask = {});

}  // namespace fxfarm::kernels::codegen
