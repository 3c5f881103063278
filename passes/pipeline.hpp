// Runs the C++ passes of a stage, and the partitioner.
#pragma once

#include <vector>

#include "ir/options.hpp"
#include "ir/program.hpp"
#include "ir/stage.hpp"
#include "passes/registry.hpp"

namespace fxfarm::passes {

/// Runs the set's passes of `stage` in order on each graph of the program, and verifies what plug-ins leave.
/// The passes of `Stage::fusion` see fusion groups. `Stage::partition` runs the partitioner.
std::vector<ir::PassRun> run_stage(ir::Stage stage, ir::Program& program, const PassSet& passes,
                                   const ir::Options& options);

/// Runs the named passes in the given order, whatever their stages. "partition" names the partitioner.
std::vector<ir::PassRun> run_named(const std::vector<std::string>& names, ir::Program& program,
                                   const Registry& registry, const ir::Options& options);

}  // namespace fxfarm::passes
