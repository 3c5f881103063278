// Which nodes must run.
#pragma once

#include <vector>

#include "ir/program.hpp"

namespace fxfarm::passes {

/// For each node, whether it must run even if no result is read: it has an effect, or it is the first to mention a
/// data-dependent symbol, and so gives that its value.
std::vector<bool> pinned_nodes(const ir::Graph& graph, const std::vector<ir::Symbol>& symbols);

/// The pinned nodes, and those of the forward pass that may raise. Unlike the pinned ones, these may be repeated.
std::vector<bool> required_nodes(const ir::Graph& graph, const std::vector<ir::Symbol>& symbols);

/// Extends `needed`, which marks nodes, by all that those and `values` depend on.
void mark_ancestors(const ir::Graph& graph, const std::vector<ir::ValueId>& values, std::vector<bool>& needed);

/// Returns whether there were any that no output and no required node depends on.
bool remove_dead_nodes(ir::Graph& graph, const std::vector<ir::Symbol>& symbols);

}  // namespace fxfarm::passes
