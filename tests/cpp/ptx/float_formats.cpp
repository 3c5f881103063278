#include "ptx/float_formats.hpp"

#include <algorithm>

#include "ptx/lanewise.hpp"

namespace fxfarm::testing::ptx {
namespace {

using std::uint64_t;

struct Layout {
  int fraction_bits, exponent_bits;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  uint64_t sign() const { return uint64_t{1} << (fraction_bits + exponent_bits); }
  uint64_t infinity() const { return sign() - (uint64_t{1} << fraction_bits); }
};

Layout layout_of(Type format) {
  if (format.kind == Kind::BrainFloat) return {7, 8};
  if (format.element_bits == 16) return {10, 5};
  return format.element_bits == 32 ? Layout{23, 8} : Layout{52, 11};
}

double value_of_half(uint64_t bits) {
  const uint64_t exponent = bits >> 10 & 0x1f, fraction = bits & 0x3ff;
  double magnitude = static_cast<double>(fraction) * 0x1p-24;
  if (exponent != 0)
    magnitude = from_bits<double>((exponent == 0x1f ? 0x7ff : exponent + 1023 - 15) << 52 | fraction << 42);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

}  // namespace

double value_of(uint64_t bits, Type format) {
  if (format.kind == Kind::BrainFloat) return from_bits<float>(bits << 16);
  if (format.element_bits == 16) return value_of_half(bits);
  return format.element_bits == 32 ? from_bits<float>(bits) : from_bits<double>(bits);
}

uint64_t round_to(Type format, Rounding rounding, bool negative, uint64_t significand, int exponent) {
  const Layout layout = layout_of(format);
  const uint64_t sign = negative ? layout.sign() : 0;
  if (significand == 0) return sign;

  const int leading_zeros = std::countl_zero(significand);
  const int biased_exponent = exponent + 63 - leading_zeros + layout.bias();
  const int dropped_bits = 63 - layout.fraction_bits + std::max(0, 1 - biased_exponent);
  // The upper half is kept, and the lower is the remainder. Far below the last place, any small remainder will do.
  const __uint128_t split = dropped_bits > 64 ? 1 : __uint128_t{significand << leading_zeros} << (64 - dropped_bits);
  const auto kept = static_cast<uint64_t>(split >> 64), remainder = static_cast<uint64_t>(split);

  constexpr uint64_t kHalf = uint64_t{1} << 63;
  const bool is_nearest = rounding == Rounding::NearestEven;
  const bool is_outwards = rounding == (negative ? Rounding::Down : Rounding::Up);
  const bool increments = is_nearest ? remainder > kHalf - (kept & 1) : is_outwards && remainder != 0;
  // The leading bit, and any carry out of the fraction, add to the exponent.
  const uint64_t magnitude =
      (static_cast<uint64_t>(std::max(biased_exponent, 1) - 1) << layout.fraction_bits) + kept + increments;
  return sign | std::min(magnitude, is_nearest || is_outwards ? layout.infinity() : layout.infinity() - 1);
}

uint64_t round_to(Type format, Rounding rounding, double value) {
  const uint64_t bits = to_bits(value);
  if (format == kF64) return bits;
  const Layout layout = layout_of(format);
  if (std::isnan(value)) return layout.sign() - 1;
  if (std::isinf(value)) return (value < 0 ? layout.sign() : 0) | layout.infinity();
  constexpr uint64_t kLeadingBit = uint64_t{1} << 52;
  const int biased_exponent = static_cast<int>(bits >> 52 & 0x7ff);
  const uint64_t significand = (bits & (kLeadingBit - 1)) | (biased_exponent != 0 ? kLeadingBit : 0);
  return round_to(format, rounding, std::signbit(value), significand, std::max(biased_exponent, 1) - 1023 - 52);
}

}  // namespace fxfarm::testing::ptx
