// The fusion stage: from partitioned ATen graphs to plans and the kernels that they call.
#pragma once

#include <string>
#include <vector>

#include "ir/call_state.hpp"
#include "ir/kernel.hpp"
#include "ir/options.hpp"
#include "ir/plan.hpp"

namespace fxfarm::kernels {

/// Gathers nodes into `ir::fused_op` groups, in each graph of a partitioned program. `state` says which inputs the
/// option `frozen` may take for constant.
void fuse(ir::Program& program, ir::Target target, const ir::Options& options, const ir::CallState& state = {});

struct Planned {
  /// Complete but for the library and the kernels' symbols.
  ir::Artifact artifact;
  /// Distinct, and in the order of `artifact.kernels`.
  std::vector<ir::Kernel> kernels;
  /// For each kernel, the sorted "file:line" of the ops that it serves. They are in no artifact.
  std::vector<std::vector<std::string>> sources;
};

/// Lowers each group to a kernel, leaves the other nodes to ATen, and plans the memory.
Planned plan(const ir::Program& program, ir::Target target);

}  // namespace fxfarm::kernels
