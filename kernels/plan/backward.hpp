// Plans each part of a backward graph, and says where its gradients come from and go to.
#pragma once

#include <functional>

#include "ir/plan/plan.hpp"

namespace fxfarm::kernels {

using PartPlanner = std::function<ir::Plan(const ir::Graph&)>;

/// `backward` is as `separate_parts` has left it.
std::vector<ir::BackwardPart> plan_backward(const ir::Graph& backward, const ir::Convention& convention,
                                            const PartPlanner& plan_part);

}  // namespace fxfarm::kernels
