#include "harness/array.hpp"

#include <cmath>
#include <cstring>
#include <limits>
#include <sstream>
#include <stdexcept>

namespace fxfarm::testing {
namespace {

using ir::DType;
using ir::Number;

/// The half types are worked out by arithmetic here, and by bit operations in the kernels.
struct HalfFormat {
  int fraction_bits;
  int bias;

  int top_exponent() const { return 2 * bias + 1; }
  /// The exponent of the last place of `magnitude`.
  int last_place(double magnitude) const { return std::max(std::ilogb(magnitude), 1 - bias) - fraction_bits; }

  double round(double x) const {
    if (!std::isfinite(x) || x == 0) return x;
    const int place = last_place(std::abs(x));
    const double rounded = std::ldexp(std::nearbyint(std::ldexp(x, -place)), place);
    return std::abs(rounded) >= std::ldexp(1, bias + 1) ? std::copysign(HUGE_VAL, x) : rounded;
  }

  double decode(int bits) const {
    const int exponent = (bits & 0x7fff) >> fraction_bits;
    const int fraction = bits & ((1 << fraction_bits) - 1);
    const double sign = (bits & 0x8000) != 0 ? -1 : 1;
    if (exponent == top_exponent()) return fraction == 0 ? sign * HUGE_VAL : std::nan("");
    const int whole = exponent == 0 ? 0 : 1 << fraction_bits;
    return sign * std::ldexp(whole + fraction, std::max(exponent, 1) - bias - fraction_bits);
  }

  std::uint16_t encode(double x) const {
    const int sign = std::signbit(x) ? 0x8000 : 0;
    if (std::isnan(x)) return 0x7fff;
    if (std::isinf(x)) return sign | top_exponent() << fraction_bits;
    if (x == 0) return sign;
    const int place = last_place(std::abs(x));
    const int below = place + fraction_bits + bias - 1;
    return sign | ((below << fraction_bits) + static_cast<int>(std::ldexp(std::abs(x), -place)));
  }
};

HalfFormat half_format(DType dtype) { return dtype == DType::float16 ? HalfFormat{10, 15} : HalfFormat{7, 127}; }

template <class T>
T read(const std::string& bytes, std::int64_t index) {
  T value;
  std::memcpy(&value, bytes.data() + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void write(std::string& bytes, std::int64_t index, T value) {
  std::memcpy(bytes.data() + index * sizeof(T), &value, sizeof(T));
}

void check_index(const Array& array, std::int64_t index) {
  if (index < 0 || index >= array.size()) throw std::out_of_range("no element " + std::to_string(index));
}

bool agree(Number actual, Number expected, Tolerance tolerance) {
  if (std::holds_alternative<std::int64_t>(expected)) return actual == expected;
  const double a = as_real(actual);
  const double b = as_real(expected);
  if (!std::isfinite(a) || !std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
  if (tolerance.relative == 0 && tolerance.absolute == 0) return a == b && std::signbit(a) == std::signbit(b);
  return std::abs(a - b) <= tolerance.absolute + tolerance.relative * std::abs(b);
}

}  // namespace

double as_real(Number number) {
  return std::visit([](auto value) { return static_cast<double>(value); }, number);
}

Number converted(Number number, DType dtype) {
  if (dtype == DType::float64) return as_real(number);
  if (ir::is_floating(dtype)) {
    const double single = std::visit([](auto value) { return static_cast<float>(value); }, number);
    return ir::is_half(dtype) ? half_format(dtype).round(single) : single;
  }
  if (dtype == DType::bool_) return std::int64_t{as_real(number) != 0};
  const std::int64_t integer = std::visit([](auto value) { return static_cast<std::int64_t>(value); }, number);
  if (dtype == DType::uint8) return integer & 0xff;
  const int unused_bits = 64 - 8 * ir::byte_size(dtype);
  return integer << unused_bits >> unused_bits;
}

Array::Array(DType dtype, std::int64_t size) : bytes(size * ir::byte_size(dtype), '\0'), dtype_(dtype) {}

Array Array::of(DType dtype, const std::vector<Number>& numbers) {
  Array array(dtype, std::ssize(numbers));
  for (std::int64_t k = 0; k < array.size(); ++k) array.set(k, numbers[k]);
  return array;
}

std::int64_t Array::size() const { return std::ssize(bytes) / ir::byte_size(dtype_); }

Number Array::get(std::int64_t index) const {
  check_index(*this, index);
  if (dtype_ == DType::float32) return read<float>(bytes, index);
  if (dtype_ == DType::float64) return read<double>(bytes, index);
  if (ir::is_half(dtype_)) return half_format(dtype_).decode(read<std::uint16_t>(bytes, index));
  std::int64_t integer = 0;
  std::memcpy(&integer, bytes.data() + index * ir::byte_size(dtype_), ir::byte_size(dtype_));
  return converted(integer, dtype_ == DType::bool_ ? DType::uint8 : dtype_);
}

void Array::set(std::int64_t index, Number number) {
  check_index(*this, index);
  number = converted(number, dtype_);
  if (dtype_ == DType::float32) return write(bytes, index, static_cast<float>(as_real(number)));
  if (dtype_ == DType::float64) return write(bytes, index, as_real(number));
  if (ir::is_half(dtype_)) return write(bytes, index, half_format(dtype_).encode(as_real(number)));
  std::memcpy(bytes.data() + index * ir::byte_size(dtype_), &std::get<std::int64_t>(number), ir::byte_size(dtype_));
}

std::string difference(const Array& actual, const Array& expected, Tolerance tolerance) {
  for (std::int64_t k = 0; k < expected.size(); ++k) {
    if (agree(actual.get(k), expected.get(k), tolerance)) continue;
    std::ostringstream text;
    text.precision(std::numeric_limits<double>::max_digits10);
    const auto print = [&](auto value) { text << value; };
    text << "element " << k << " is ";
    std::visit(print, actual.get(k));
    text << " instead of ";
    std::visit(print, expected.get(k));
    return text.str();
  }
  return "";
}

}  // namespace fxfarm::testing
