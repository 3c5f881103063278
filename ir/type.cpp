#include "ir/type.hpp"

#include <algorithm>
#include <numeric>

namespace fxfarm::ir {

std::vector<int> dim_range(int first, int end) {
  std::vector<int> dims(std::max(end - first, 0));
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

bool Type::is_empty() const { return std::ranges::find(sizes, Expr(0)) != sizes.end(); }

Type Type::contiguous(DType dtype, Shape sizes) {
  Shape strides = contiguous_strides(sizes);
  return {.dtype = dtype, .sizes = std::move(sizes), .strides = std::move(strides)};
}

Type Type::number(DType dtype, Expr value) {
  return {.kind = TypeKind::number, .dtype = dtype, .value = std::move(value)};
}

Expr Type::span() const {
  if (is_empty()) return 0;
  Expr span = 1;
  for (std::size_t d = 0; d < sizes.size(); ++d) span = span + (sizes[d] - 1) * strides[d];
  return span;
}

Shape contiguous_strides(std::span<const Expr> sizes) {
  return dense_strides(sizes, dim_range(0, static_cast<int>(sizes.size())));
}

Shape dense_strides(std::span<const Expr> sizes, std::span<const int> order) {
  Shape strides(sizes.size());
  Expr next = 1;
  for (std::size_t i = order.size(); i-- > 0;) {
    const auto d = static_cast<std::size_t>(order[i]);
    strides[d] = next;
    if (i > 0 && sizes[d] != 0) next = next * sizes[d];
  }
  return strides;
}

std::vector<int> stride_order(const Type& type, std::span<const std::int64_t> samples) {
  std::vector<std::int64_t> strides;
  for (const Expr& stride : type.strides) strides.push_back(evaluate_integer(stride, samples));
  std::vector<int> order = dim_range(0, static_cast<int>(strides.size()));
  std::ranges::stable_sort(order, [&](int a, int b) { return strides[a] > strides[b]; });
  return order;
}

bool is_contiguous(const Type& type) {
  Expr expected = 1;
  for (std::size_t d = type.sizes.size(); d-- > 0;) {
    if (type.sizes[d] != 1 && type.strides[d] != expected) return type.is_empty();
    expected = expected * type.sizes[d];
  }
  return true;
}

bool is_dense(const Type& type) {
  std::vector<int> left = dim_range(0, static_cast<int>(type.sizes.size()));
  std::erase_if(left, [&](int d) { return type.sizes[d] == 1; });
  for (Expr expected = 1; !left.empty();) {
    const auto next = std::ranges::find_if(left, [&](int d) { return type.strides[d] == expected; });
    if (next == left.end()) return type.is_empty();
    expected = expected * type.sizes[*next];
    left.erase(next);
  }
  return true;
}

bool same_layout(const Type& a, const Type& b) {
  if (a.sizes != b.sizes) return false;
  for (std::size_t d = 0; d < a.sizes.size(); ++d) {
    if (a.sizes[d] != 1 && a.strides[d] != b.strides[d]) return a.is_empty();
  }
  return true;
}

}  // namespace fxfarm::ir
