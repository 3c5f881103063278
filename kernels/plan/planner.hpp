// From graphs with fusion groups to plans and the kernels that they call.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/loops/kernel.hpp"
#include "ir/plan/plan.hpp"

namespace fxfarm::kernels {

struct Draft;

struct Planned {
  /// Complete but for the library and the kernels' symbols.
  ir::Artifact artifact;
  /// Distinct, and in the order of `artifact.kernels`.
  std::vector<ir::Kernel> kernels;
  /// For each kernel, the sorted "file:line" of the ops that it serves. They are in no artifact.
  std::vector<std::vector<std::string>> sources;
};

/// Is given the draft of each graph, before its memory is planned.
using DraftPasses = std::function<void(Draft&)>;

/// Lowers each group to a kernel, leaves the other nodes to ATen, and plans the memory.
Planned plan(const ir::Program& program, ir::Target target, const DraftPasses& run_passes);

}  // namespace fxfarm::kernels
