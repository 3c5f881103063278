#include "kernels/lowering/windows.hpp"

#include <algorithm>
#include <set>

#include "ir/ops.hpp"
#include "kernels/lowering/rules.hpp"
#include "kernels/lowering/views.hpp"

namespace fxfarm::kernels {
namespace {

void drop_dim(Type& type, int dim) {
  type.sizes.erase(type.sizes.begin() + dim);
  type.strides.erase(type.strides.begin() + dim);
}

std::optional<Type> selected(Type whole, const ir::Node& node, const Sizes& sizes) {
  const int dim = ir::wrap_dim(node.arg("dim").integer(), whole.rank());
  whole.offset = whole.offset + wrapped(node.arg("index"), whole.sizes[dim], sizes) * whole.strides[dim];
  drop_dim(whole, dim);
  return whole;
}

std::optional<Type> sliced(Type whole, const Type& source, const ir::Node& node, const Sizes& sizes) {
  if (source.rank() != whole.rank()) return std::nullopt;
  const int dim = ir::wrap_dim(node.arg("dim").integer(), whole.rank());
  const Expr begin = wrapped(node.arg("start"), whole.sizes[dim], sizes);
  whole.offset = whole.offset + (sizes.at_most(0, begin) ? begin : ir::max(begin, 0)) * whole.strides[dim];
  whole.sizes[dim] = source.sizes[dim];
  whole.strides[dim] = whole.strides[dim] * node.arg("step").expr();
  return whole;
}

std::optional<Type> diagonal(Type whole, const Type& source, const ir::Node& node) {
  if (source.rank() == 0 || !node.arg("offset").is_constant()) return std::nullopt;
  const std::int64_t number = node.arg("offset").integer();
  const int rows = ir::wrap_dim(node.arg("dim1").integer(), whole.rank());
  const int columns = ir::wrap_dim(node.arg("dim2").integer(), whole.rank());
  whole.offset = whole.offset + (number < 0 ? whole.strides[rows] * -number : whole.strides[columns] * number);
  whole.sizes.push_back(source.sizes.back());
  whole.strides.push_back(whole.strides[rows] + whole.strides[columns]);
  drop_dim(whole, std::max(rows, columns));
  drop_dim(whole, std::min(rows, columns));
  return whole;
}

std::multiset<std::pair<Expr, Expr>> runs_of(const Type& type) {
  std::multiset<std::pair<Expr, Expr>> runs;
  for (int dim = 0; dim < type.rank(); ++dim) {
    if (type.sizes[dim] != 1) runs.emplace(type.sizes[dim], type.strides[dim]);
  }
  return runs;
}

/// One past the last element, if addresses that are a multiple of `period` apart count as one.
Expr end_within(const Type& type, const Expr& period) {
  Expr end = type.offset + 1;
  for (const auto& [size, stride] : runs_of(type)) {
    if (!divide(stride, period)) end = end + (size - 1) * stride;
  }
  return end;
}

/// Whether `b` lies after `a`: in the whole memory, as rows do, or in each of its rows, as columns do.
bool precedes(const Type& a, const Type& b, const Sizes& sizes) {
  if (sizes.at_most(a.offset + a.span(), b.offset)) return true;
  return std::ranges::any_of(a.strides, [&](const Expr& period) {
    return sizes.at_most(end_within(a, period), b.offset) && sizes.at_most(end_within(b, period), a.offset + period);
  });
}

}  // namespace

std::optional<Type> scattered_window(const ir::Graph& graph, const ir::Node& node, const Sizes& sizes) {
  if (!node.op.ends_with("_scatter.default") || node.results.size() != 1) return std::nullopt;
  const Type& whole = result_of(graph, node);
  if (whole.rank() == 0 || !node.args.at(1).is_value()) return std::nullopt;
  const Type& source = graph.type(node.args[1]);
  std::optional<Type> window;
  if (node.op == "aten.select_scatter.default") window = selected(whole, node, sizes);
  if (node.op == "aten.slice_scatter.default") window = sliced(whole, source, node, sizes);
  if (node.op == "aten.diagonal_scatter.default") window = diagonal(whole, source, node);
  const auto agree = [&](const Expr& a, const Expr& b) { return same_size(a, b, sizes); };
  if (!window || sizes.data_dependent(*window) || window->is_empty()) return std::nullopt;
  return std::ranges::equal(window->sizes, source.sizes, agree) ? window : std::nullopt;
}

std::optional<Type> moved(Type window, const Type& from, const Type& to, const Sizes& sizes) {
  if (from.rank() != to.rank()) return std::nullopt;
  if (!ir::same_layout(from, to)) return moved_view(std::move(window), from, to, sizes);
  window.offset = window.offset - from.offset + to.offset;
  return window;
}

Type packed(Type window, const Sizes& sizes) {
  if (!ir::is_dense(window)) window.strides = sizes.dense_like(window.sizes, window);
  window.offset = 0;
  return window;
}

bool is_same_window(const Type& a, const Type& b) {
  return a.dtype == b.dtype && a.offset == b.offset && ir::same_layout(a, b);
}

bool covers(const Type& view, const Type& whole) {
  if (view.dtype != whole.dtype || view.offset != whole.offset) return false;
  return runs_of(view) == runs_of(whole) ||
         (ir::is_dense(view) && ir::is_dense(whole) && view.numel() == whole.numel());
}

bool are_disjoint(const Type& a, const Type& b, const Sizes& sizes) {
  return a.dtype == b.dtype && (precedes(a, b, sizes) || precedes(b, a, sizes));
}

}  // namespace fxfarm::kernels
