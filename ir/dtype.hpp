// Element types, named as PyTorch names them.
#pragma once

#include "ir/reflect.hpp"

namespace fxfarm::ir {

FXFARM_ENUM(DType, float32, float64, float16, bfloat16, bool_, uint8, int8, int16, int32, int64,
            // Kernels are not generated for the rest: their ops go to ATen.
            uint16, uint32, uint64, complex32, complex64, complex128, float8_e4m3fn, float8_e5m2, float8_e4m3fnuz,
            float8_e5m2fnuz, float8_e8m0fnu);

int byte_size(DType dtype);
bool is_floating(DType dtype);
bool is_complex(DType dtype);
/// True for the integer types, and not for bool.
bool is_integer(DType dtype);
inline bool is_half(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }
inline bool has_kernels(DType dtype) { return dtype <= DType::int64; }
/// The type that eager computes in: float32 for the half types, else the type itself.
inline DType math_type(DType dtype) { return is_half(dtype) ? DType::float32 : dtype; }
/// `torch.promote_types`. Throws where PyTorch has no rule.
DType promote(DType a, DType b);

}  // namespace fxfarm::ir
