// Integer arithmetic that throws where C++ would overflow or trap.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ir/error.hpp"

namespace fxfarm::ir {

[[noreturn]] inline void throw_overflow() { throw Error(ErrorKind::invalid, "a size overflows 64 bits"); }

inline std::int64_t checked_add(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) throw_overflow();
  return sum;
}

inline std::int64_t checked_mul(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) throw_overflow();
  return product;
}

/// Rounds down, as Python does.
inline std::int64_t floor_div(std::int64_t a, std::int64_t b) {
  if (b == 0) throw Error(ErrorKind::invalid, "a size is divided by zero");
  if (b == -1) return checked_mul(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

/// Has the sign of `b`, as in Python.
inline std::int64_t floor_mod(std::int64_t a, std::int64_t b) {
  if (b == 0) throw Error(ErrorKind::invalid, "a size is divided by zero");
  const std::int64_t rest = b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/// For hash tables, never for keys.
inline std::size_t mix_hash(std::size_t seed, std::size_t value) {
  const std::size_t mixed = (seed ^ value) * 0x9e3779b97f4a7c15U + seed;
  return mixed ^ (mixed >> 29U);
}

}  // namespace fxfarm::ir
