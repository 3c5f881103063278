// Moves one program through the stages, between the workers and the client. It knows nothing of the cache.
#pragma once

#include <memory>

#include "actors/job/state.hpp"
#include "kernels/plan/planner.hpp"

namespace fxfarm::actors {

/// Each step does what is left of the steps before it, and nothing if it has been done.
class Stages {
 public:
  Stages(JobState& job, ir::Program program);

  Future<void> run_python_pre_grad();
  Future<void> run_pre_grad();
  Future<void> trace();
  Future<kernels::Planned> plan();
  /// In place of `plan`. The client's Inductor runs all stages after pre-grad.
  Future<messages::Built> build_in_client();

  const std::shared_ptr<const ir::Program>& program() const { return program_; }
  /// What hides behaviour in Python, until the graph has been traced.
  const std::optional<std::string>& opaque() const { return opaque_; }
  const std::vector<messages::PassDigest>& pass_digests() const { return pass_digests_; }
  const messages::Manifest& manifest() const { return manifest_; }
  /// Whether a step failed in the client's own Python, which says nothing about the same graph from another client.
  bool client_failed() const { return client_failed_; }

 private:
  bool has_python_passes(ir::Stage stage) const;
  bool has_farm_passes(ir::Stage stage) const;
  bool client_traces() const;
  Future<void> run_python_passes(ir::Stage stage);
  Future<void> trace_in_client();
  Future<void> run_through(ir::Stage last);
  Future<void> run_on_workers(ir::Stage last);
  void take_runs(messages::PassesDone& done);
  void replace_manifest(messages::Manifest manifest);
  void replace_program(ir::Program program);

  JobState& job_;
  std::shared_ptr<const ir::Program> program_;
  std::optional<std::string> opaque_;
  /// The first stage whose C++ part has not run.
  ir::Stage next_;
  bool python_pre_grad_ran_ = false;
  bool farm_changed_client_graph_ = false;
  bool client_failed_ = false;
  std::vector<messages::PassDigest> pass_digests_;
  messages::Manifest manifest_;
  kernels::Planned planned_;
};

}  // namespace fxfarm::actors
