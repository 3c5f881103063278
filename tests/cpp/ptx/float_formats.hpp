// The four float formats, and rounding into them in software.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "ptx/instruction.hpp"

namespace fxfarm::testing::ptx {

/// Exact, since a double holds every value of every format.
double value_of(std::uint64_t bits, Type format);

/// The bits of ±significand × 2^exponent, rounded once.
std::uint64_t round_to(Type format, Rounding rounding, bool negative, std::uint64_t significand, int exponent);
/// A NaN becomes the canonical one, except in double precision.
std::uint64_t round_to(Type format, Rounding rounding, double value);

template <class T>
T flushed(T value) {
  return std::abs(value) < std::numeric_limits<T>::min() ? std::copysign(T{0}, value) : value;
}

/// What `.sat` does: NaN becomes zero.
template <class T>
T clamped_to_unit(T value) {
  return value > 0 ? (value < 1 ? value : T{1}) : T{0};
}

}  // namespace fxfarm::testing::ptx
