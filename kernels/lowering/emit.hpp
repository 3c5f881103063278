// Turns a cluster into a kernel that names nothing of its graph, so that equal work gives equal kernels.
#pragma once

#include <span>

#include "ir/graph.hpp"
#include "kernels/lowering/cluster.hpp"

namespace fxfarm::kernels {

struct Operand {
  ir::ValueId value = 0;
  /// Where the kernel's buffer starts in it, in elements.
  std::int64_t offset = 0;
};

struct BoundKernel {
  ir::Kernel kernel;
  /// By buffer.
  std::vector<Operand> operands;
  std::vector<ir::Expr> scalars;
};

/// The kernel that stores the `outputs` among the cluster's values.
BoundKernel emit_kernel(const ir::Graph& graph, Cluster cluster, std::span<const ir::ValueId> outputs,
                        const Sizes& sizes);

}  // namespace fxfarm::kernels
