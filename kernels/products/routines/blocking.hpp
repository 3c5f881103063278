// How a blocked product is cut up: among threads, and for the caches. Both are decided at run time.
#pragma once

#include "kernels/products/routines/product.hpp"

namespace fxfarm::kernels::products {

/// Each batch is cut into `unit_cuts` by `panel_cuts` tasks.
struct Grid {
  Value units;
  Value panels;
  Value unit_cuts;
  Value panel_cuts;
  Value tasks;
  Value tasks_a_thread;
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
  /// The units of lines whose partial sums are kept from one block of depth to the next.
  Value units;
  /// Whether the packed side is the one that comes from memory, so that it is the one to prefetch.
  Value lines_are_few;
  /// Whether neighbouring lines are interleaved in memory. They are copied then, as a large step of depth would put
  /// them all in one set of the cache.
  Value copy_lines;
};

/// Its depth does not depend on the grid, so any number of threads gives the same bits.
Blocking choose_blocking(Builder& b, const ProductJob& job, const Grid& grid);

/// Whether the lanes of a side are consecutive in memory, so that it is packed without transposing.
inline Value lanes_are_consecutive(const Side& side) { return side.outer.is_flat() & eq(side.outer.step(), 1); }

}  // namespace fxfarm::kernels::products
