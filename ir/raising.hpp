// Ops that raise for some contents of their tensors. Eager runs them even where nothing reads the result.
#pragma once

#include <span>
#include <string_view>

#include "ir/graph.hpp"

namespace fxfarm::ir {

/// Their names in ATen, without an overload.
std::span<const std::string_view> raising_ops();

/// Whether the node is one of them, unless its dtype or a constant divisor rules the error out.
bool may_raise(const Graph& graph, const Node& node);

}  // namespace fxfarm::ir
