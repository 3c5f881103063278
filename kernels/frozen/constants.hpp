// With the option `frozen`, work on parameters alone is done once, on the client.
#pragma once

#include "ir/call_state.hpp"
#include "ir/plan.hpp"
#include "kernels/products/rewriter.hpp"

namespace fxfarm::kernels::frozen {

using products::Constants;

/// The parameters, and all that follows from them. None in a program that has a backward graph.
Constants constants_of(const ir::Program& program, const ir::CallState& state);

/// Gathers the nodes that compute constants in the region of one node, which comes first. They stay ATen calls: a
/// kernel that runs once is not worth compiling.
void gather_constants(ir::Graph& graph, const Constants& constants);

/// Makes the step for that node the artifact's `prepare` plan.
void split_off_constants(ir::Artifact& artifact);

}  // namespace fxfarm::kernels::frozen
