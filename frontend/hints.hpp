// What the nodes of the joint graph inherit from a Dynamo-level call.
#pragma once

#include "ir/graph.hpp"

namespace fxfarm::frontend {

/// A backward node's hints are the call's backward hints merged over its hints, objects recursively.
ir::Origin origin_of(const ir::Origin& call, ir::Phase phase);

}  // namespace fxfarm::frontend
