// Runs the C++ passes of a stage, the partitioner and the planner.
#pragma once

#include <vector>

#include "kernels/plan/planner.hpp"
#include "passes/registry.hpp"

namespace fxfarm::passes {

/// In running order.
std::vector<Pass> built_in_passes();

/// What a program is compiled for.
struct Goal {
  ir::Options options;
  ir::Target target = ir::default_target;
  ir::CallState state;
};

struct Outcome {
  std::vector<ir::PassRun> runs;
  std::optional<kernels::Planned> planned;
};

/// Runs the set's passes of `stage` in order on each graph of the program, and verifies what plug-ins leave.
/// `Stage::partition` runs the partitioner, and `Stage::fusion` ends with the plan.
Outcome run_stage(ir::Stage stage, ir::Program& program, const PassSet& passes, const Goal& goal);

/// Runs the named passes in the given order, and verifies the program after each. A stage's name stands for its
/// built-in passes. There is a plan if one of them works on plans.
Outcome run_named(const std::vector<std::string>& names, ir::Program& program, const Registry& registry,
                  const Goal& goal);

}  // namespace fxfarm::passes
