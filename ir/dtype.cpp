#include "ir/dtype.hpp"

#include <fmt/core.h>

#include <cmath>

#include "ir/error.hpp"

namespace fxfarm::ir {
namespace {

bool is_float8(DType dtype) { return is_floating(dtype) && info(dtype).bits == 8; }
bool is_wide_unsigned(DType dtype) { return info(dtype).kind == NumberKind::unsigned_ && info(dtype).bits > 8; }
DType wider(DType a, DType b) { return byte_size(a) >= byte_size(b) ? a : b; }

DType complex_holding(DType dtype) {
  if (is_complex(dtype)) return dtype;
  if (dtype == DType::float64) return DType::complex128;
  return dtype == DType::float32 || dtype == DType::bfloat16 ? DType::complex64 : DType::complex32;
}

}  // namespace

bool holds(DType dtype, double value) {
  const DTypeInfo& row = info(dtype);
  if (row.kind == NumberKind::floating) return !std::isfinite(value) || std::abs(value) <= row.largest;
  const double count = std::ldexp(1, row.bits);
  return row.kind == NumberKind::unsigned_ ? value >= 0 && value < count : value >= -count / 2 && value < count / 2;
}

DType promote(DType a, DType b) {
  if (a == b) return a;
  const bool unsigned_with_integer = (is_wide_unsigned(a) || is_wide_unsigned(b)) && !is_floating(a) && !is_floating(b);
  if (is_float8(a) || is_float8(b) || unsigned_with_integer) {
    throw Error(ErrorKind::unsupported, fmt::format("{} and {} have no common type", name_of(a), name_of(b)));
  }
  if (is_complex(a) || is_complex(b)) return wider(complex_holding(a), complex_holding(b));
  if (is_floating(a) != is_floating(b)) return is_floating(a) ? a : b;
  if (is_half(a) && is_half(b)) return DType::float32;
  if (a == DType::bool_ || b == DType::bool_) return a == DType::bool_ ? b : a;
  if (byte_size(a) == 1 && byte_size(b) == 1) return DType::int16;
  return wider(a, b);
}

}  // namespace fxfarm::ir
