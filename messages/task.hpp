// The messages between a coordinator and a worker. A task is a pure function of its message, so it may run twice.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/call_state.hpp"
#include "ir/loops/kernel.hpp"
#include "ir/options.hpp"
#include "ir/plan/plan.hpp"
#include "ir/program.hpp"
#include "ir/stage.hpp"

namespace fxfarm::messages {

/// Takes a verified program through the stages from `first` to `last`, which is `fusion` at the latest.
struct StageTask {
  ir::Stage first = ir::Stage::pre_grad;
  ir::Stage last = ir::Stage::fusion;
  ir::Program program;
  /// Only the frontend reads it.
  ir::CallState state;
  ir::Options options;
  ir::Target target = ir::default_target;
  FXFARM_FIELDS(StageTask, first, last, program, state, options, target);
};

struct StageResult {
  /// As the last stage that ran left it. Absent after `fusion`, and if the tracer declined.
  std::optional<ir::Program> program;
  /// Why the native tracer declined. No later stage ran.
  std::optional<std::string> declined;
  /// The stage for which this worker has no role. Jobs never see it: the rest goes to another worker.
  std::optional<ir::Stage> unfinished;
  /// After `fusion`: as `kernels::Planned`.
  std::optional<ir::Artifact> artifact;
  std::vector<ir::Kernel> kernels;
  std::vector<std::vector<std::string>> sources;
  std::vector<ir::PassRun> runs;
  /// By stage name.
  std::map<std::string, double> seconds;
  /// For each stage in `seconds`, the worker that ran it. The coordinator fills in this and the like fields below.
  std::map<std::string, std::string> workers;
  /// Why the result may depend on more than the task: a plug-in that can read files or variables has run.
  std::optional<std::string> uncacheable;
  FXFARM_FIELDS(StageResult, program, declined, unfinished, artifact, kernels, sources, runs, seconds, workers,
                uncacheable);
};

struct NamedKernel {
  std::string symbol;
  ir::Kernel kernel;
  FXFARM_FIELDS(NamedKernel, symbol, kernel);
};

struct CodegenTask {
  ir::Target target = ir::default_target;
  std::vector<NamedKernel> kernels;
  FXFARM_FIELDS(CodegenTask, target, kernels);
};

struct CodegenResult {
  /// One for each kernel, in order.
  std::vector<ir::Bytes> objects;
  std::vector<std::string> workers;
  FXFARM_FIELDS(CodegenResult, objects, workers);
};

struct LinkTask {
  ir::Target target = ir::default_target;
  std::vector<ir::Bytes> objects;
  FXFARM_FIELDS(LinkTask, target, objects);
};

struct LinkResult {
  ir::Bytes library;
  std::string worker;
  FXFARM_FIELDS(LinkResult, library, worker);
};

}  // namespace fxfarm::messages
