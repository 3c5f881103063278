// Iteration spaces, and indices into them. An index is kept as a stride for each axis, so that loops can be matched,
// split, ordered and merged without taking expressions apart.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/loops/kernel.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::kernels {

using Axes = std::vector<ir::Loop>;

bool has_reduction(const Axes& axes);
/// Whether it holds a loop variable or a loaded value.
bool varies(const ir::Expr& expr);

class Index {
 public:
  Index() = default;
  explicit Index(ir::Expr rest) : rest_(std::move(rest)) {}
  static Index along(int axis, ir::Expr stride = 1);

  const ir::Expr& stride(int axis) const;
  /// All that is not a multiple of an axis: an offset, divisions of axes, and loaded values.
  const ir::Expr& rest() const { return rest_; }
  /// Whether `rest` is the same at every point.
  bool regular() const;
  /// Whether it is the same at every point.
  bool uniform() const { return strides_.empty() && regular(); }
  /// Whether it is regular and moves along each axis.
  bool covers(const Axes& axes) const;
  ir::Expr expr() const;

  /// The index with each axis k replaced by `images[k]`.
  Index through(std::span<const Index> images) const;
  Index with_rest(ir::Expr rest) const;

  Index operator+(const Index& other) const;
  Index operator+(const ir::Expr& offset) const { return with_rest(rest_ + offset); }
  Index operator-(const ir::Expr& offset) const { return with_rest(rest_ - offset); }
  Index operator*(const ir::Expr& factor) const;
  bool operator==(const Index&) const = default;

 private:
  void trim();

  /// It never ends in a zero, so equal indices compare equal.
  ir::Shape strides_;
  ir::Expr rest_;
};

/// An index for each dimension of a tensor.
using Point = std::vector<Index>;

Index address(const Point& point, std::span<const ir::Expr> strides);

/// Inclusive.
struct Bounds {
  ir::Expr lower;
  ir::Expr upper;
};

/// The least and greatest value of a regular index over axes that are not empty, if its strides' signs are known.
std::optional<Bounds> bounds_of(const Index& index, const Axes& axes, const Sizes& sizes);

/// A request to turn an axis into two, of which the inner has the extent `inner`.
struct AxisSplit {
  int axis = 0;
  ir::Expr inner;
};

/// Splits the axis, and returns the images of the old axes.
std::vector<Index> split_axis(Axes& axes, const AxisSplit& split);

struct Division {
  Index quotient;
  Index remainder;
  /// If the results hold a division that this split would remove.
  std::optional<AxisSplit> wanted;
};

/// Floor division by a positive size.
Division divide(const Index& index, const ir::Expr& divisor, const Axes& axes, const Sizes& sizes);

}  // namespace fxfarm::kernels
