// Windows: types that stand for some elements of a tensor's memory.
#pragma once

#include <optional>

#include "ir/graph.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::kernels {

/// The elements of its result that `select_scatter`, `slice_scatter` or `diagonal_scatter` takes from its source.
std::optional<ir::Type> scattered_window(const ir::Graph& graph, const ir::Node& node, const Sizes& sizes);

/// The elements that `window` has of `from`, in a tensor `to` of the same sizes, if strides can describe them there.
std::optional<ir::Type> moved(ir::Type window, const ir::Type& from, const ir::Type& to, const Sizes& sizes);

/// The type of a copy. It has no gaps, and the window's layout if that has none either.
ir::Type packed(ir::Type window, const Sizes& sizes);

// These answer "provably so", of windows in one memory.

bool is_same_window(const ir::Type& a, const ir::Type& b);
/// Whether `view` has each element of `whole` once, in any shape.
bool covers(const ir::Type& view, const ir::Type& whole);
bool are_disjoint(const ir::Type& a, const ir::Type& b, const Sizes& sizes);

}  // namespace fxfarm::kernels
