// Sizes and positions in routines.
#pragma once

#include <array>

#include "ir/loops/product.hpp"
#include "kernels/cpu/routines/record.hpp"

namespace fxfarm::kernels::products {

inline Value ceil_div(const Value& a, const Value& b) { return (a + b - 1) / b; }
inline Value round_up(const Value& a, const Value& unit) { return ceil_div(a, unit) * unit; }
inline Value clamp(const Value& a, const Value& least, const Value& most) { return min(max(a, least), most); }

/// Emits `body` for each vector of [0, count). The mask is none where all lanes exist.
void each_vector(Builder& b, const Value& count, const std::function<void(const Value& at, const Value& mask)>& body);

/// The same for [first, first + count), with values that are carried from one vector to the next.
Values fold_vectors(Builder& b, const Value& first, const Value& count, const Values& carried,
                    const std::function<Values(const Value& at, const Value& mask, const Values& carried)>& body);

void copy_floats(Builder& b, const Value& from, const Value& to, const Value& count);

/// Nested extents that count as one index, outermost first, and the stride of each.
struct Axis {
  static constexpr int levels = ir::most_ranges;
  std::array<Value, levels> extents{1, 1, 1};
  std::array<Value, levels> strides{0, 0, 0};

  void fields(Record& record) {
    for (int level = 0; level < levels; ++level) record.integers(extents[level], strides[level]);
  }

  static Axis flat(const Value& extent, const Value& stride) { return {{1, 1, extent}, {0, 0, stride}}; }
  Value size() const { return extents[0] * extents[1] * extents[2]; }
  /// The innermost level.
  const Value& run() const { return extents.back(); }
  const Value& step() const { return strides.back(); }
  Value is_flat() const { return eq(extents[0] * extents[1], 1); }
  Value is_consecutive() const { return is_flat() & eq(step(), 1); }
  Value offset_at(const Value& index) const;
};

/// Writes the offsets of `count` consecutive indices to `table`.
void list_offsets(Builder& b, const Axis& axis, const Value& first, const Value& count, const Value& table);

}  // namespace fxfarm::kernels::products
