#include "kernels/lowering/index.hpp"

#include <algorithm>

namespace fxfarm::kernels {
namespace {

/// Moves the terms of `rest` that the divisor divides into the quotient.
void divide_rest(const Expr& rest, const Expr& divisor, Division& division) {
  if (rest.is_constant() && divisor.is_constant()) {
    division.quotient = division.quotient + ir::floordiv(rest, divisor);
    division.remainder = division.remainder + ir::mod(rest, divisor);
  } else if (const auto whole = divide(rest, divisor)) {
    division.quotient = division.quotient + *whole;
  } else {
    for (const Expr& term : ir::terms_of(rest)) {
      if (const auto part = divide(term, divisor)) {
        division.quotient = division.quotient + *part;
      } else {
        division.remainder = division.remainder + term;
      }
    }
  }
}

std::optional<AxisSplit> helpful_split(const Index& index, const Expr& divisor, const Axes& axes, const Sizes& sizes) {
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    const Expr& stride = index.stride(axis);
    const auto inner = divide(divisor, sizes.at_most(stride, 0) ? -stride : stride);
    if (!inner || *inner == 1) continue;
    const auto outer = divide(axes[axis].extent, *inner);
    if (outer && *outer != 1) return AxisSplit{axis, *inner};
  }
  return std::nullopt;
}

}  // namespace

bool has_reduction(const Axes& axes) { return std::ranges::any_of(axes, &ir::Loop::reduction); }

bool varies(const Expr& expr) {
  return expr.fn() == Fn::loop || expr.fn() == Fn::loaded || std::ranges::any_of(expr.operands(), varies);
}

Index Index::along(int axis, Expr stride) {
  Index index;
  index.strides_.resize(axis);
  index.strides_.push_back(std::move(stride));
  index.trim();
  return index;
}

const Expr& Index::stride(int axis) const {
  static const Expr zero;
  return axis < std::ssize(strides_) ? strides_[axis] : zero;
}

bool Index::regular() const { return !varies(rest_); }

bool Index::covers(const Axes& axes) const {
  return regular() && strides_.size() == axes.size() && std::ranges::count(strides_, Expr(0)) == 0;
}

Expr Index::expr() const {
  if (strides_.empty()) return rest_;
  std::vector<Expr> terms{rest_};
  for (int axis = 0; axis < std::ssize(strides_); ++axis) {
    if (strides_[axis] != 0) terms.push_back(Expr::loop(axis) * strides_[axis]);
  }
  return Expr::apply(Fn::add, std::move(terms));
}

Index Index::through(std::span<const Index> images) const {
  const auto image = [&](const Expr& leaf) { return leaf.fn() == Fn::loop ? images[leaf.value()].expr() : leaf; };
  Index result(regular() ? rest_ : ir::substitute(rest_, image));
  for (std::size_t axis = 0; axis < strides_.size(); ++axis) {
    if (strides_[axis] != 0) result = result + images[axis] * strides_[axis];
  }
  return result;
}

Index Index::with_rest(Expr rest) const {
  Index result(std::move(rest));
  result.strides_ = strides_;
  return result;
}

Index Index::operator+(const Index& other) const {
  Index sum(rest_ + other.rest_);
  sum.strides_.resize(std::max(strides_.size(), other.strides_.size()));
  for (int axis = 0; axis < std::ssize(sum.strides_); ++axis) sum.strides_[axis] = stride(axis) + other.stride(axis);
  sum.trim();
  return sum;
}

Index Index::operator*(const Expr& factor) const {
  Index scaled = with_rest(rest_ * factor);
  for (Expr& stride : scaled.strides_) stride = stride * factor;
  scaled.trim();
  return scaled;
}

void Index::trim() {
  while (!strides_.empty() && strides_.back() == 0) strides_.pop_back();
}

Index address(const Point& point, std::span<const Expr> strides) {
  Index sum;
  for (std::size_t dim = 0; dim < point.size(); ++dim) sum = sum + point[dim] * strides[dim];
  return sum;
}

std::optional<Bounds> bounds_of(const Index& index, const Axes& axes, const Sizes& sizes) {
  if (!index.regular()) return std::nullopt;
  Bounds bounds{index.rest(), index.rest()};
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    const Expr& stride = index.stride(axis);
    const bool rises = sizes.at_most(0, stride);
    if (!rises && !sizes.at_most(stride, 0)) return std::nullopt;
    Expr& bound = rises ? bounds.upper : bounds.lower;
    bound = bound + stride * (axes[axis].extent - 1);
  }
  return bounds;
}

std::vector<Index> split_axis(Axes& axes, const AxisSplit& split) {
  std::vector<Index> images;
  for (int axis = 0; axis < std::ssize(axes); ++axis) images.push_back(Index::along(axis + (axis >= split.axis)));
  images[split.axis] = images[split.axis] + Index::along(split.axis, split.inner);

  const ir::Loop whole = axes[split.axis];
  axes[split.axis].extent = split.inner;
  axes.insert(axes.begin() + split.axis, {*divide(whole.extent, split.inner), whole.reduction});
  return images;
}

Division divide(const Index& index, const Expr& divisor, const Axes& axes, const Sizes& sizes) {
  if (divisor == 1) return {.quotient = index};
  Division division;
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    if (const auto part = divide(index.stride(axis), divisor)) {
      division.quotient = division.quotient + Index::along(axis, *part);
    } else {
      division.remainder = division.remainder + Index::along(axis, index.stride(axis));
    }
  }
  divide_rest(index.rest(), divisor, division);

  const auto bounds = bounds_of(division.remainder, axes, sizes);
  if (bounds && sizes.at_most(0, bounds->lower) && sizes.at_most(bounds->upper + 1, divisor)) return division;
  const Expr carried = division.remainder.expr();
  return {.quotient = division.quotient + ir::floordiv(carried, divisor),
          .remainder = Index(ir::mod(carried, divisor)),
          .wanted = helpful_split(division.remainder, divisor, axes, sizes)};
}

}  // namespace fxfarm::kernels
