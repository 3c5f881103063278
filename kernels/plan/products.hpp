// Kernels for the nodes that are products or attention.
#pragma once

#include "kernels/plan/draft.hpp"

namespace fxfarm::kernels::products {

/// The kernel for `node`, if it gets one. `step` holds the node's arguments and results as values of `plan`, and
/// becomes the step that runs the kernel.
std::optional<DraftKernel> lower(const ir::Node& node, ir::Step& step, const ir::Plan& plan, const Sizes& sizes);

}  // namespace fxfarm::kernels::products
