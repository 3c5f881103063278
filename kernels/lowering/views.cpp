#include "kernels/lowering/views.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "ir/ops.hpp"
#include "kernels/lowering/write_ops.hpp"

namespace fxfarm::kernels {
namespace {

/// The part of a view's dimension that no digit stands for yet. Its stride counts in the base's current dimension.
struct Run {
  int dim = 0;
  Expr size;
  Expr stride;
};

/// Takes from `offset` its coordinate in a dimension of this size, and leaves the number of whole dimensions.
Expr take_start(Expr& offset, const Expr& size, const Sizes& sizes) {
  Expr whole;
  if (offset.is_constant() && size.is_constant()) {
    whole = ir::floordiv(offset, size);
  } else if (const auto all = divide(offset, size)) {
    whole = *all;
  } else if (const auto last = divide(offset + 1, size)) {
    whole = *last - 1;
  } else {
    for (const Expr& term : ir::terms_of(offset)) whole = whole + divide(term, size).value_or(0);
    if (!sizes.at_most(whole * size, offset)) whole = whole - 1;
  }
  return std::exchange(offset, whole) - whole * size;
}

/// Turns what the runs do inside one dimension of the base into digits, and returns how far those reach.
Expr take_digits(std::vector<Run>& runs, int base_dim, const Expr& size, ViewMap& map) {
  Expr reach;
  std::vector<Run> further;
  for (const Run& run : runs) {
    if (const auto stride = divide(run.stride, size)) {
      further.push_back({run.dim, run.size, *stride});
      continue;
    }
    const auto radix = divide(size, run.stride);
    const auto laps = radix ? divide(run.size, *radix) : std::nullopt;
    const bool wraps = laps && *laps != 1;
    map.digits.push_back({run.dim, wraps ? radix : std::nullopt, base_dim, run.stride});
    reach = reach + ((wraps ? *radix : run.size) - 1) * run.stride;
    if (wraps) further.push_back({run.dim, *laps, 1});
  }
  runs = std::move(further);
  return reach;
}

std::vector<Expr> layout_of(const ir::Type& type) {
  std::vector<Expr> parts = type.sizes;
  parts.insert(parts.end(), type.strides.begin(), type.strides.end());
  parts.push_back(type.offset);
  return parts;
}

/// A slice by a data-dependent bound has a new symbol for its size, which only running it can tell.
bool binds_symbol(const ir::Type& view, const ir::Type& base, const ir::Node& node) {
  std::vector<Expr> known = layout_of(base);
  for (const ir::Arg& arg : node.args) {
    ir::each_atom(arg, [&](const ir::Arg& atom) {
      if (const auto* expr = atom.get<Expr>()) known.push_back(*expr);
    });
  }
  bool binds = false;
  for (const Expr& part : layout_of(view)) {
    ir::each_leaf(part, [&](const Expr& leaf) {
      const auto holds_leaf = [&](const Expr& expr) { return expr.contains(leaf); };
      binds |= leaf.fn() == ir::Fn::symbol && std::ranges::none_of(known, holds_leaf);
    });
  }
  return binds;
}

}  // namespace

bool is_described_view(const ir::Graph& graph, const ir::Node& node, const Sizes& sizes) {
  if (ir::kind_of(node) != ir::OpKind::view) return false;
  const ir::Type& base = graph.type(node.args[0]);
  return !base.is_foreign() && std::ranges::all_of(node.results, [&](ir::ValueId result) {
    const ir::Type& type = graph.type(result);
    return !type.is_foreign() && type.dtype == base.dtype &&
           !(sizes.data_dependent(type) && binds_symbol(type, base, node));
  });
}

bool is_transparent_view(const ir::Graph& graph, const ir::Node& node, const Sizes& sizes) {
  return is_described_view(graph, node, sizes) && node.op != "aten.as_strided.default" && node.op != window_op;
}

bool shows_all(const ir::Node& node, const ir::Type& view, const ir::Type& source, const Sizes& sizes) {
  if (node.op == "aten.expand.default") return broadcasts_all(source, view, sizes);
  return node.op != "aten.unfold.default" && view.numel() == source.numel();
}

bool broadcasts_all(const ir::Type& source, const ir::Type& wide, const Sizes& sizes) {
  return std::ranges::all_of(wide.sizes, [&](const Expr& size) {
    return std::ranges::find(source.sizes, size) != source.sizes.end() || sizes.at_most(1, size);
  });
}

std::optional<ViewMap> map_view(const ir::Type& view, const ir::Type& base, const Sizes& sizes) {
  std::vector<Run> runs;
  for (int dim = 0; dim < view.rank(); ++dim) {
    if (view.sizes[dim] != 1 && view.strides[dim] != 0) runs.push_back({dim, view.sizes[dim], view.strides[dim]});
  }
  const std::vector<int> order = sizes.memory_order(base);

  ViewMap map{.start = ir::Shape(base.sizes.size())};
  Expr offset = view.offset - base.offset;
  Expr stride = 1;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    if (base.strides[*dim] != stride) return std::nullopt;
    if (*dim == order.front()) {
      map.start[*dim] = offset;
      for (const Run& run : runs) map.digits.push_back({.view_dim = run.dim, .base_dim = *dim, .step = run.stride});
      break;
    }
    const Expr& size = base.sizes[*dim];
    const Expr start = take_start(offset, size, sizes);
    const Expr reach = take_digits(runs, *dim, size, map);
    if (!sizes.at_most(0, start) || !sizes.at_most(start + reach + 1, size)) return std::nullopt;
    map.start[*dim] = start;
    stride = stride * size;
  }
  return map;
}

std::optional<ir::Type> moved_view(ir::Type view, const ir::Type& base, const ir::Type& moved, const Sizes& sizes) {
  const auto map = map_view(view, base, sizes);
  if (!map) return std::nullopt;
  view.offset = std::inner_product(map->start.begin(), map->start.end(), moved.strides.begin(), moved.offset);
  std::map<int, Expr> next_stride;
  for (const Digit& digit : map->digits) {
    const Expr stride = digit.step * moved.strides[digit.base_dim];
    const auto [expected, is_lowest] = next_stride.try_emplace(digit.view_dim, stride);
    if (expected->second != stride) return std::nullopt;
    if (is_lowest) view.strides[digit.view_dim] = stride;
    expected->second = stride * digit.radix.value_or(1);
  }
  return view;
}

}  // namespace fxfarm::kernels
