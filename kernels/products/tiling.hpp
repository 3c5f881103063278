// The tile of each target. A product is computed from two sides: the elements of a few `lines` of one are broadcast
// where they lie, and multiplied by vectors from a `panel` of the other, which is packed.
#pragma once

#include <cstdint>
#include <numeric>

#include "ir/target.hpp"

namespace fxfarm::kernels::products {

/// Two vectors waste less on a narrow matrix than three or four do.
inline constexpr int panel_vectors = 2;

inline constexpr int cache_line_floats = ir::cache_line / sizeof(float);
/// The routines keep a table of a head's features on the stack.
inline constexpr int most_attention_features = 512;

struct Tiling {
  int lanes;
  int tile_lines;
  /// Whether the registers hold a third vector of sums for each line. A tile then takes one from another panel, and
  /// needs fewer loads for each multiply-add: a quarter faster on a Skylake.
  bool has_wide_tiles = false;
  /// The floats of packed panels that stay in the second-level cache of such processors, beside the lines and sums.
  std::int64_t cached_floats;

  constexpr int panel_width() const { return panel_vectors * lanes; }
  /// Lines are shared out in whole tiles that are also whole vectors once transposed.
  constexpr int line_unit() const { return std::lcm(tile_lines, lanes); }
};

constexpr Tiling tiling_for(ir::Target target) {
  switch (target) {
    case ir::Target::x86_64_v4:
      return {.lanes = 16, .tile_lines = 8, .has_wide_tiles = true, .cached_floats = 128 << 10};
    case ir::Target::x86_64_v3: return {.lanes = 8, .tile_lines = 6, .cached_floats = 56 << 10};
    case ir::Target::aarch64: return {.lanes = 4, .tile_lines = 12, .cached_floats = 96 << 10};
    default: return {.lanes = 4, .tile_lines = 6, .cached_floats = 48 << 10};
  }
}

}  // namespace fxfarm::kernels::products
