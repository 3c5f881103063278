// Element types, named as PyTorch names them, and the one table of what each is.
#pragma once

#include <cfloat>
#include <cstdint>

#include "ir/reflect.hpp"

namespace fxfarm::ir {

FXFARM_ENUM(DType, float32, float64, float16, bfloat16, bool_, uint8, int8, int16, int32, int64, uint16, uint32, uint64,
            complex32, complex64, complex128, float8_e4m3fn, float8_e5m2, float8_e4m3fnuz, float8_e5m2fnuz,
            float8_e8m0fnu);

enum class NumberKind : std::uint8_t { boolean, unsigned_, signed_, floating, complex };

struct DTypeInfo {
  DType dtype;
  NumberKind kind;
  int bits;
  /// Without kernels, its ops go to ATen. kernels/codegen/casts.cpp says how a kernel loads and stores the others.
  bool has_kernels = false;
  /// What eager does arithmetic in, and what sums are kept in.
  DType compute = dtype;
  DType accumulator = compute;
  /// Of a floating type that has kernels: the significant bits, and the largest finite value.
  int digits = 0;
  double largest = 0;
};

inline constexpr auto dtype_table = [] {
  using enum DType;
  using enum NumberKind;
  return std::to_array<DTypeInfo>({
      {float32, floating, 32, true, float32, float32, 24, FLT_MAX},
      {float64, floating, 64, true, float64, float64, 53, DBL_MAX},
      {float16, floating, 16, true, float32, float32, 11, 65504},
      {bfloat16, floating, 16, true, float32, float32, 8, 0x1.fep127},
      {bool_, boolean, 8, true},
      {uint8, unsigned_, 8, true},
      {int8, signed_, 8, true},
      {int16, signed_, 16, true},
      {int32, signed_, 32, true},
      {int64, signed_, 64, true},
      {uint16, unsigned_, 16},
      {uint32, unsigned_, 32},
      {uint64, unsigned_, 64},
      {complex32, complex, 32},
      {complex64, complex, 64},
      {complex128, complex, 128},
      {float8_e4m3fn, floating, 8},
      {float8_e5m2, floating, 8},
      {float8_e4m3fnuz, floating, 8},
      {float8_e5m2fnuz, floating, 8},
      {float8_e8m0fnu, floating, 8},
  });
}();
static_assert(has_a_row_each(dtype_table, &DTypeInfo::dtype));

constexpr const DTypeInfo& info(DType dtype) { return dtype_table[static_cast<std::size_t>(dtype)]; }

/// Only for a dtype of whole bytes.
constexpr int byte_size(DType dtype) { return info(dtype).bits / 8; }
constexpr bool is_floating(DType dtype) { return info(dtype).kind == NumberKind::floating; }
constexpr bool is_complex(DType dtype) { return info(dtype).kind == NumberKind::complex; }
/// True for the integer types, and not for bool.
constexpr bool is_integer(DType dtype) {
  return info(dtype).kind == NumberKind::signed_ || info(dtype).kind == NumberKind::unsigned_;
}
constexpr bool has_kernels(DType dtype) { return info(dtype).has_kernels; }
constexpr DType math_type(DType dtype) { return info(dtype).compute; }
/// Whether it is stored narrower than it is computed.
constexpr bool is_half(DType dtype) { return math_type(dtype) != dtype; }
/// Whether eager converts the number to a dtype that has kernels with no overflow error.
bool holds(DType dtype, double value);
/// `torch.promote_types`. Throws where PyTorch has no rule.
DType promote(DType a, DType b);

}  // namespace fxfarm::ir
