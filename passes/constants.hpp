// With the option `frozen`, work on parameters alone is done once, on the client.
#pragma once

#include <set>

#include "passes/registry.hpp"

namespace fxfarm::passes {

using Constants = std::set<ir::ValueId>;

/// The parameters, and all that follows from them. There are none without the option, in a nested graph, or in a
/// program that has a backward graph.
Constants constants_of(const ir::Graph& graph, const PassContext& context);

}  // namespace fxfarm::passes
