// The tile of each target. A product is computed from two sides: the elements of a few `lines` of one are broadcast
// where they lie, and multiplied by vectors from a `panel` of the other, which is packed.
#pragma once

#include <cstdint>
#include <numeric>

#include "ir/target.hpp"

namespace fxfarm::kernels::products {

/// The one dtype that products and attention are generated for, and what their sums and packed panels hold.
inline constexpr ir::DType factor_dtype = ir::DType::float32;
inline constexpr ir::DType sum_dtype = ir::info(factor_dtype).accumulator;
/// Two vectors waste less on a narrow matrix than three or four do.
inline constexpr int panel_vectors = 2;

inline constexpr int cache_line_floats = ir::cache_line / ir::byte_size(sum_dtype);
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
