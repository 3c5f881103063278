#include "runtime/plan/layout.hpp"

#include <algorithm>

#include "ir/error.hpp"

namespace fxfarm::runtime {
namespace {

/// No address space is larger. Sums of a few such sizes cannot overflow.
constexpr std::int64_t largest_bytes = std::int64_t{1} << 56;

std::int64_t checked_product(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || product > largest_bytes || product < -largest_bytes) {
    throw ir::Error(ir::ErrorKind::invalid, "a tensor of the plan is larger than any memory");
  }
  return product;
}

std::vector<std::int64_t> evaluate_extents(const ir::Shape& shape, Extents symbols) {
  std::vector<std::int64_t> extents;
  extents.reserve(shape.size());
  for (const ir::Expr& expr : shape) {
    extents.push_back(expr.is_constant() ? expr.value() : ir::evaluate_integer(expr, symbols));
    if (extents.back() < 0) {
      throw ir::Error(ir::ErrorKind::invalid,
                      "the size or stride " + to_string(expr) + " is negative: " + std::to_string(extents.back()));
    }
  }
  return extents;
}

}  // namespace

bool Layout::has_strides(Extents others) const {
  for (std::size_t dim = 0; dim < sizes.size(); ++dim) {
    if (strides[dim] != others[dim] && sizes[dim] != 1) return bytes == 0;
  }
  return true;
}

std::int64_t bytes_spanned(Extents sizes, Extents strides, std::int64_t element_bytes) {
  if (std::ranges::find(sizes, 0) != sizes.end()) return 0;
  std::int64_t elements = 1;
  for (std::size_t dim = 0; dim < sizes.size(); ++dim) {
    elements = std::min(elements + checked_product(sizes[dim] - 1, strides[dim]), largest_bytes + 1);
  }
  return checked_product(elements, element_bytes);
}

Layout resolve(const ir::Type& type, Extents symbols) {
  Layout layout{type.dtype, evaluate_extents(type.sizes, symbols), evaluate_extents(type.strides, symbols)};
  const int element_bytes = byte_size(type.dtype);
  layout.byte_offset = checked_product(ir::evaluate_integer(type.offset, symbols), element_bytes);
  layout.bytes = bytes_spanned(layout.sizes, layout.strides, element_bytes);
  return layout;
}

const ir::Expr* bindable_leaf(const ir::Expr& expr) {
  if (expr.is_symbol()) return &expr;
  if (expr.fn() != ir::Fn::eq) return nullptr;
  const ir::Expr& left = expr.operands().front();
  const ir::Expr& right = expr.operands().back();
  if (left.fn() == ir::Fn::symbol && right == 1) return &left;
  return right.fn() == ir::Fn::symbol && left == 1 ? &right : nullptr;
}

void Symbols::bind(const ir::Expr& expr, std::int64_t value) {
  const ir::Expr* leaf = bindable_leaf(expr);
  if (leaf == nullptr || bound_[leaf->value()] != 0) return;
  values_[leaf->value()] = value;
  bound_[leaf->value()] = 1;
}

void Symbols::bind(std::span<const ir::Expr> exprs, Extents values) {
  for (std::size_t i = 0; i < std::min(exprs.size(), values.size()); ++i) bind(exprs[i], values[i]);
}

}  // namespace fxfarm::runtime
