// How a blocked product is cut up: among threads, and for the caches. Both are decided at run time.
#pragma once

#include "kernels/cpu/routines/product.hpp"

namespace fxfarm::kernels::products {

/// Each batch is cut into `unit_cuts` by `panel_cuts` tasks.
struct Grid {
  Value units;
  Value panels;
  Value unit_cuts;
  Value panel_cuts;
  Value tasks;
  Value threads;
};

Grid choose_grid(Builder& b, const ProductJob& job);

/// Bounds on the members of `Blocking`, which size tables on the stack.
inline constexpr int most_block_depth = 1024;
inline constexpr int most_block_lanes = 512;
inline constexpr int most_block_lines = 96;

/// A task packs `depth` by `lanes` at a time, and multiplies that by `lines` at a time.
struct Blocking {
  Value depth;
  Value lanes;
  Value lines;
  /// So many units of lines, times `lanes`, are one item of work. Their partial sums are kept from one block of depth
  /// to the next.
  Value units;
  /// The items of a task, along its lanes and along its units.
  Value lane_items;
  Value unit_items;
  /// Whether a thread keeps all blocks of depth that it has packed, for its next items.
  Value keeps_panels;
  /// Only the largest matrix is prefetched: the sums, or else the packed side, or else the lines.
  Value sums_are_largest;
  Value lines_are_few;
  /// Whether `MultiplyPairs` applies.
  Value paired;
  /// Whether neighbouring lines are interleaved in memory. They are copied then, as a large step of depth would put
  /// them all in one set of the cache.
  Value copy_lines;
};

/// Its depth does not depend on the grid, so any number of threads gives the same bits.
Blocking choose_blocking(Builder& b, const ProductJob& job, const Grid& grid);

}  // namespace fxfarm::kernels::products
