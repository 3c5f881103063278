// The tile of each target. A product is computed from two sides: the elements of a few `lines` of one are broadcast
// where they lie, and multiplied by vectors from a `panel` of the other, which is packed.
#pragma once

#include <cstdint>
#include <numeric>

#include "ir/target.hpp"

namespace fxfarm::kernels::products {

/// What sums and packed panels hold. A product of integers keeps an int32, or two int16, in the place of each.
inline constexpr ir::DType sum_dtype = ir::DType::float32;
constexpr bool is_byte(ir::DType dtype) { return ir::is_integer(dtype) && ir::byte_size(dtype) == 1; }
/// Whether the dtype is that of sums, or a half type.
constexpr bool is_summed_as_float(ir::DType dtype) { return ir::math_type(dtype) == sum_dtype; }
/// Two vectors waste less on a narrow matrix than three or four do.
inline constexpr int panel_vectors = 2;

inline constexpr int cache_line_floats = ir::cache_line / ir::byte_size(sum_dtype);
/// The size of a group that is summed in integers is a power of two between these. Its sum is exact in a float32.
inline constexpr int least_integer_group = 32;
inline constexpr int most_integer_group = 256;
/// The routines keep a table of a head's features on the stack.
inline constexpr int most_attention_features = 512;

struct Tiling {
  int lanes;
  int tile_lines;
  bool has_wide_tiles;
  std::int64_t cached_floats;

  constexpr int panel_width() const { return panel_vectors * lanes; }
  /// Lines are shared out in whole tiles that are also whole vectors once transposed.
  constexpr int line_unit() const { return std::lcm(tile_lines, lanes); }
};

constexpr Tiling tiling_for(ir::Target target) {
  const ir::TargetInfo& row = ir::info(target);
  return {row.lanes(sum_dtype), row.tile_lines, row.wide_tiles, row.cached_panel_kib * 1024 / ir::byte_size(sum_dtype)};
}

}  // namespace fxfarm::kernels::products
