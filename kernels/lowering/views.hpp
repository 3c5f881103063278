// Views, seen from the tensor that they view.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::kernels {

/// A view that its type describes in full, so that no op has to run for it.
bool is_described_view(const ir::Graph& graph, const ir::Node& node, const Sizes& sizes);
/// A described view that stays within its argument's elements, which `as_strided` need not, and is no window.
bool is_transparent_view(const ir::Graph& graph, const ir::Node& node, const Sizes& sizes);

/// Whether `view`, a result of the transparent view `node`, provably has each element of its argument `source`.
bool shows_all(const ir::Node& node, const ir::Type& view, const ir::Type& source, const Sizes& sizes);
/// Whether broadcasting `source` to the sizes of `wide` provably keeps each element.
bool broadcasts_all(const ir::Type& source, const ir::Type& wide, const Sizes& sizes);

/// One digit of a view's coordinate, which moves along one dimension of the base.
struct Digit {
  int view_dim = 0;
  /// The number of values that the digit takes. It is unset for the leading digit of its dimension.
  std::optional<ir::Expr> radix;
  int base_dim = 0;
  ir::Expr step;
};

/// base[d] = start[d] + the sum of digit * step over the digits of d. A dimension's lowest digit comes first.
struct ViewMap {
  ir::Shape start;
  std::vector<Digit> digits;
};

/// The map from a view's coordinates to those of its dense base, if provably no sum carries over to the next dimension.
std::optional<ViewMap> map_view(const ir::Type& view, const ir::Type& base, const Sizes& sizes);

/// The same view of the same numbers after their base has moved to a new layout, if strides can still describe it.
std::optional<ir::Type> moved_view(ir::Type view, const ir::Type& base, const ir::Type& moved, const Sizes& sizes);

}  // namespace fxfarm::kernels
