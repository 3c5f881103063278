// The routines that compute a whole product, and hand each finished block to its epilogue.
#pragma once

#include "kernels/cpu/routines/indexing.hpp"
#include "kernels/cpu/routines/nibbles.hpp"
#include "kernels/cpu/routines/widening.hpp"

namespace fxfarm::kernels::products {

/// What an epilogue gets: the sums of some rows and columns. Whole vectors of a row may be read.
struct Block {
  Value batch;
  Value first_row;
  Value rows;
  Value first_column;
  Value columns;
  Value sums;
  Value pitch;

  void fields(Record& record) {
    record.integers(batch, first_row, rows, first_column, columns, pitch);
    record.floats(sums);
  }
};

struct Side {
  Elements elements;
  Axis batch;
  Axis outer;
  Axis depth;

  void fields(Record& record) { record.records(elements, batch, outer, depth); }
};

/// A side that is read in place, and the closure that takes the `Block`s of its product.
struct Part {
  Side lines;
  Groups groups;
  Value epilogue;
  /// Memory to prefetch for the epilogue, laid out as the sums are; or none.
  Value destination;

  void fields(Record& record) {
    record.records(lines, groups);
    record.integers(epilogue);
    record.floats(destination);
  }
};

/// One side times each of several others. No size is zero.
struct ProductJob {
  /// Unless it is `packed`, either its outer axis is flat with a step of 1, or its depth has that step.
  Side shared;
  /// An `ir::Multiplicand`. The axes of all sides count those.
  Value multiplicand;
  /// If there are any, they stand for the elements of `shared`.
  NibbleMatrix nibbles;
  /// Whether `shared` is a row of panels that each span the whole depth.
  Value packed;
  /// Whether `shared` gives the rows of the results. If not, it gives the columns.
  Value transposed;
  /// The addresses of `Part`s, whose depth axes are equal.
  Value parts;
  Value part_count;
  /// The most threads to use.
  Value threads;

  void fields(Record& record) {
    record.records(shared, nibbles);
    record.flags(packed, transposed);
    record.tables(parts);
    record.integers(multiplicand, part_count, threads);
  }

  Value takes(ir::Multiplicand asked) const { return eq(multiplicand, static_cast<int>(asked)); }
  Part part(Builder& b, const Value& index) const;
  /// The lines of all parts, in units of `Tiling::line_unit`. Each part starts a new unit.
  Value units(Builder& b) const;
  /// Emits `body` for each part's share of the units [begin, end), as lines of that part and the unit where they start.
  void each_share(Builder& b, const Value& begin, const Value& end,
                  const std::function<void(const Part& part, const Value& first, const Value& last, const Value& unit)>&
                      body) const;
};

/// Packs `shared` into panels, block by block.
struct BlockedProduct : ProductJob {
  static constexpr const char* symbol = "fxfarm_blocked_product";
  static void define(Builder& b, const Value& words);
};

/// For a few rows: packs nothing, and runs vectors along the depth, which is flat with a step of 1 on all sides.
struct DotProducts : ProductJob {
  static constexpr const char* symbol = "fxfarm_dot_products";
  static void define(Builder& b, const Value& words);
};

/// For a few rows, times a matrix whose columns are consecutive: packs nothing, and adds up that matrix's rows.
struct WeightedRows : ProductJob {
  static constexpr const char* symbol = "fxfarm_weighted_rows";
  static void define(Builder& b, const Value& words);
  /// Whether it can take the job of a `BlockedProduct`, and is quicker.
  static Value suits(Builder& b, const ProductJob& job);
};

}  // namespace fxfarm::kernels::products
