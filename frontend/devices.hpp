// What differs when a graph runs on a GPU: some of its tensors may lie on the CPU, and some calls become other ops.
#pragma once

#include "frontend/tensor.hpp"

namespace fxfarm::frontend {

bool on_gpu();

/// Declines a call that the rules know only as the CPU makes it, or that moves more than a number between devices.
void check_devices(const ir::Node& call, const ir::Graph& recorded);

/// Gives a new node's results their device, and makes its arguments name that.
void place(ir::Node& node, std::vector<Type>& results);

}  // namespace fxfarm::frontend
