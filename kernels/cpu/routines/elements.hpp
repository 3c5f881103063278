// Operands whose dtype a routine learns at run time. It widens them as it loads them.
#pragma once

#include <span>

#include "kernels/cpu/routines/record.hpp"

namespace fxfarm::kernels::products {

inline constexpr std::array float_dtypes{DType::float32, DType::bfloat16, DType::float16};
inline constexpr std::array byte_dtypes{DType::int8, DType::uint8};
/// In a product of integers, each of these stands for two bytes of its signedness, and an int32 for two int16.
inline constexpr std::array pair_dtypes{DType::int16, DType::uint16};
inline constexpr std::array single_dtypes{DType::float32, DType::bfloat16, DType::float16, DType::int8, DType::uint8};
inline constexpr std::array all_dtypes{DType::float32, DType::bfloat16, DType::float16, DType::int8,
                                       DType::uint8,   DType::int16,    DType::uint16,  DType::int32};

/// Two bfloat16 that are no neighbours in memory. Pairs that are, and quads of bytes, move as the bits of a float32.
inline constexpr DType split_pair = DType::uint32;

constexpr bool is_pair(DType dtype) { return dtype == pair_dtypes[0] || dtype == pair_dtypes[1]; }
/// The dtype of one of the bytes in a pair, or of a byte.
constexpr DType byte_in(DType dtype) {
  return dtype == DType::int8 || dtype == DType::int16 ? DType::int8 : DType::uint8;
}

/// Emits `body` for each of `dtypes`, and runs the one that `dtype` names.
Values for_dtype(Builder& b, const Value& dtype, std::span<const DType> dtypes,
                 const std::function<Values(DType)>& body);

struct Elements {
  Elements() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): a typed pointer says all that this does
  Elements(const Value& pointer);

  /// A pointer to bytes, or none.
  Value start;
  Value dtype = 0;
  /// Of one element, in bytes.
  Value size = 0;
  /// The elements from the first of a `split_pair` to the second.
  Value apart = 0;

  void fields(Record& record) {
    record.bytes(start);
    record.integers(dtype, size, apart);
  }

  Elements operator+(const Value& count) const;
  Value as(DType known) const { return reinterpret(start, known); }
  Value is(DType asked) const { return eq(dtype, static_cast<int>(asked)); }
  Value are_pairs() const { return is(pair_dtypes[0]) | is(pair_dtypes[1]) | is(DType::int32); }
  /// Emits `body` for each of `dtypes`, with a pointer of that type.
  void visit(std::span<const DType> dtypes, const std::function<void(const Value& pointer)>& body) const;
};

/// One vector of `sum_dtype`. The lane of a pair holds the bits of two int16.
Value load_wide(const Value& pointer, const Value& mask = {});

}  // namespace fxfarm::kernels::products
