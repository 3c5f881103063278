// Runs a Dynamo-level graph through the rules, and checks each result against the type that Dynamo recorded.
#pragma once

#include "frontend/tensor.hpp"

namespace fxfarm::frontend {

/// `arguments` and the outputs refer to values of the joint graph. `graph` must outlive the trace.
ArgList interpret(const ir::Graph& graph, const ArgList& arguments, ir::Phase phase);

}  // namespace fxfarm::frontend
