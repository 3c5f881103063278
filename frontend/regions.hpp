// Calls that hold nested graphs: activation checkpoints and custom autograd functions.
#pragma once

#include "frontend/tensor.hpp"

namespace fxfarm::frontend {

/// Inlines the call's graphs, or declines. `args` refer to values of the joint graph.
Tensors call_with_regions(const ir::Node& call, const ArgList& args, ir::Phase phase);

}  // namespace fxfarm::frontend
