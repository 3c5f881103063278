// A plan before its memory is planned and its kernels are shared.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ir/plan/plan.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::kernels {

struct DraftKernel {
  ir::Kernel kernel;
  std::string name;
  /// The "file:line" of its ops.
  std::vector<std::string> sources;
  /// False if a hint keeps its ops apart from others.
  bool fusible = true;
};

/// Nothing is allocated or released yet: a kernel step's `results` are the operands that it writes and that need
/// memory. Each kernel step has an entry of its own in `kernels`. The plans of its steps' regions are finished.
struct Draft {
  ir::Plan plan;
  std::vector<DraftKernel> kernels;
  /// By its result, the node of each call that may yet become a kernel. A step has no hints.
  std::map<ValueId, ir::Node> scatters;
  const Sizes* sizes = nullptr;
  ir::Target target = ir::default_target;
  /// As `torch.use_deterministic_algorithms`.
  bool deterministic = false;
  /// Those that may happen in place.
  std::span<const ir::Mutation> mutations;
};

using RegionPlanner = std::function<ir::Plan(const ir::Graph&)>;

/// A step for each node: a kernel for a group, and otherwise a view, a constant, a branch, a loop or a call.
Draft draft_plan(const ir::Graph& graph, const Sizes& sizes, const RegionPlanner& plan_region);

}  // namespace fxfarm::kernels
