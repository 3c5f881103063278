// The part of the verifier that knows ATen ops.
#pragma once

#include "ir/graph.hpp"

namespace fxfarm::ir {

/// Checks an ATen-level node, whose ids are sound, against its signature and its kind's shape rule. Sizes that may be
/// equal for some values of the symbols pass: the runtime checks those.
void verify_op(const Graph& graph, const Node& node);

}  // namespace fxfarm::ir
