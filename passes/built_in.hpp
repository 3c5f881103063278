// The built-in passes. Each returns whether it changed the graph.
#pragma once

#include <vector>

#include "passes/registry.hpp"

namespace fxfarm::passes {

/// Removes pure nodes whose results nobody needs.
bool remove_dead_code(ir::Graph& graph, const PassContext& context);
/// Merges pure nodes that compute the same, if their hints, phase and checkpoint policy are the same too.
bool merge_common_subexpressions(ir::Graph& graph, const PassContext& context);
/// Computes pointwise ops on constants, where the result is the same on every machine.
bool fold_constants(ir::Graph& graph, const PassContext& context);
/// Removes views that change nothing, and chains of views that cancel.
bool simplify_views(ir::Graph& graph, const PassContext& context);
/// Writes a backward node such as `zeros_like` without the forward tensor that lends it a shape, which is then not
/// saved.
bool detach_fills(ir::Graph& graph, const PassContext& context);
/// Removes ops that give back their operand for every value, NaN and negative zero included.
bool simplify_algebra(ir::Graph& graph, const PassContext& context);
/// Writes a `_foreach_` op as the plain op on each tensor, so that the ops of an optimizer fuse.
bool unroll_foreach(ir::Graph& graph, const PassContext& context);
/// Lets attention read the keys and values that several heads share, rather than a copy for each head.
bool group_heads(ir::Graph& graph, const PassContext& context);
/// Writes compound ops in terms of those that kernels are generated for.
bool decompose(ir::Graph& graph, const PassContext& context);

/// In running order.
std::vector<Pass> built_in_passes();

}  // namespace fxfarm::passes
