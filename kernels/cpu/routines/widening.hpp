// Reading the lines of a factor that is narrower than its sums, quantised or not.
#pragma once

#include "kernels/cpu/routines/elements.hpp"

namespace fxfarm::kernels::products {

/// An `ir::Quantisation`, or with a `size` of zero none.
struct Groups {
  Value size = 0;
  Value per_line = 0;
  Value dtype = 0;
  Elements scales;
  Value zeros;

  void fields(Record& record) {
    record.integers(size, per_line, dtype);
    record.records(scales);
    record.bytes(zeros);
  }

  Value exist() const { return size > 0; }
};

/// Turns the bytes of one group into the very floats that eager computes from them. From pairs it only takes the zero,
/// and leaves the scale to the caller.
class Decoder {
 public:
  /// One for each of `indices` in the tables.
  static std::vector<Decoder> of(const Groups& groups, const Values& indices, DType stored, DType rounded);
  /// Emits `body` for each dtype that quantised `elements` may have, and each that they may be rounded to.
  static void visit(const Elements& elements, const Groups& groups,
                    const std::function<void(const Value& pointer, DType rounded)>& body);

  Value load(const Value& pointer, const Value& mask) const;

  Value scale;
  Value zero;
  DType rounded;
};

/// destination[line * pitch + k] = source[offsets[line] + first_depth + k], widened and in whole vectors.
struct WidenLines {
  static constexpr const char* symbol = "fxfarm_widen_lines";
  static void define(Builder& b, const Value& words);

  Elements source;
  Groups groups;
  Value offsets;
  /// The row of the first line in the tables of `groups`.
  Value first_line;
  Value lines;
  Value first_depth;
  Value depth;
  Value destination;
  /// At least a vector more than `depth`.
  Value pitch;

  void fields(Record& record) {
    record.records(source, groups);
    record.tables(offsets);
    record.integers(first_line, lines, first_depth, depth, pitch);
    record.floats(destination);
  }
};

}  // namespace fxfarm::kernels::products
