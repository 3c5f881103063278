#include "ir/dtype.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "ir/error.hpp"

namespace fxfarm::ir {
namespace {

bool is_float8(DType dtype) { return dtype >= DType::float8_e4m3fn; }
bool is_wide_unsigned(DType dtype) { return dtype >= DType::uint16 && dtype <= DType::uint64; }
DType wider(DType a, DType b) { return byte_size(a) >= byte_size(b) ? a : b; }

DType complex_holding(DType dtype) {
  if (is_complex(dtype)) return dtype;
  if (dtype == DType::float64) return DType::complex128;
  return dtype == DType::float32 || dtype == DType::bfloat16 ? DType::complex64 : DType::complex32;
}

}  // namespace

int byte_size(DType dtype) {
  using enum DType;
  switch (dtype) {
    case complex128: return 16;
    case float64:
    case int64:
    case uint64:
    case complex64: return 8;
    case float32:
    case int32:
    case uint32:
    case complex32: return 4;
    case float16:
    case bfloat16:
    case int16:
    case uint16: return 2;
    default: return 1;
  }
}

bool is_floating(DType dtype) { return dtype <= DType::bfloat16 || is_float8(dtype); }
bool is_complex(DType dtype) { return dtype >= DType::complex32 && dtype <= DType::complex128; }
bool is_integer(DType dtype) { return dtype >= DType::uint8 && dtype <= DType::uint64; }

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
