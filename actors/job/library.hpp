// The codegen stage of a job: kernels from the third cache level or from the workers, linked into one library.
#pragma once

#include "actors/job/state.hpp"
#include "kernels/plan/planner.hpp"

namespace fxfarm::actors {

enum class KernelSource { cache_or_workers, workers };

/// Completes the artifact with its library and its kernels' symbols.
Future<ir::Artifact> add_library(JobState& job, kernels::Planned planned, KernelSource source);

}  // namespace fxfarm::actors
