// Chooses which definitions share a nest, and an order for the nests and the calls between them.
#pragma once

#include <optional>
#include <vector>

#include "kernels/lowering/cluster.hpp"
#include "kernels/lowering/roles.hpp"

namespace fxfarm::kernels {

struct Action {
  /// The node, if this is no cluster.
  std::optional<int> call;
  Cluster cluster;
  /// The cluster's values that something outside it reads.
  std::vector<ir::ValueId> outputs;
};

/// Calls keep their order. Views are in no action.
std::vector<Action> cluster_graph(const Roles& roles);

}  // namespace fxfarm::kernels
