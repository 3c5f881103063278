#include "actors/job/stages.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ir/verify.hpp"

namespace fxfarm::actors {
namespace {

using ir::Stage;

Stage first_stage_for(ir::Level level) {
  if (level == ir::Level::dynamo) return Stage::pre_grad;
  return level == ir::Level::joint ? Stage::joint : Stage::post_grad;
}

Stage after(Stage stage) { return static_cast<Stage>(static_cast<int>(stage) + 1); }

void require_level(const ir::Program& program, ir::Level level, std::string_view sender) {
  if (program.level == level) return;
  throw ir::Error(ir::ErrorKind::invalid, fmt::format("{} gave a program at the {} level, where the {} level is due",
                                                      sender, ir::name_of(program.level), ir::name_of(level)));
}

/// A worker reports only how long each stage took, so they are laid back to back before its answer.
void book_stages(JobState& job, messages::StageResult& result) {
  double start = job.elapsed();
  for (const auto& [name, seconds] : result.seconds) start -= seconds;
  for (Stage stage = Stage::pre_grad; stage <= Stage::fusion; stage = after(stage)) {
    const auto timed = result.seconds.find(std::string(ir::name_of(stage)));
    if (timed == result.seconds.end()) continue;
    job.book({timed->first, result.workers[timed->first], std::max(start, 0.0), timed->second});
    start += timed->second;
  }
}

}  // namespace

Stages::Stages(JobState& job, ir::Program program) : job_(job), next_(first_stage_for(program.level)) {
  if (program.level == ir::Level::dynamo) opaque_ = job.request.opaque;
  replace_program(std::move(program));
}

Future<void> Stages::run_python_pre_grad() {
  if (next_ != Stage::pre_grad || std::exchange(python_pre_grad_ran_, true)) co_return;
  if (has_python_passes(Stage::pre_grad)) co_await run_python_passes(Stage::pre_grad);
}

Future<void> Stages::run_pre_grad() {
  co_await run_python_pre_grad();
  if (next_ != Stage::pre_grad) co_return;
  // The stage has no built-in pass, so without a plug-in it needs no worker.
  if (has_farm_passes(Stage::pre_grad)) co_await run_on_workers(Stage::pre_grad);
  next_ = Stage::frontend;
}

Future<void> Stages::trace() { return run_through(Stage::frontend); }

Future<kernels::Planned> Stages::plan() {
  // Without Python passes this is one task, so the graph crosses the wire once.
  if (has_python_passes(Stage::joint) && next_ <= Stage::joint) {
    co_await trace();
    co_await run_python_passes(Stage::joint);
  }
  if (has_python_passes(Stage::post_grad)) {
    co_await run_through(Stage::partition);
    co_await run_python_passes(Stage::post_grad);
  }
  co_await run_through(Stage::fusion);
  co_return std::move(planned_);
}

Future<messages::Built> Stages::build_in_client() {
  co_await run_python_pre_grad();
  if (opaque_) co_return messages::Built{};
  const Waiting waiting(job_, "inductor", "client", "this client's Inductor");
  messages::Built built;
  try {
    built = co_await job_.ports.ask(messages::Build{job_.may_write()});
    ir::verify({.level = ir::Level::dynamo, .symbols = program_->symbols, .guards = built.guards});
  } catch (const ir::Error&) {
    client_failed_ = true;
    throw;
  }
  opaque_ = std::move(built.passes.opaque);
  take_runs(built.passes);
  co_return built;
}

bool Stages::has_python_passes(Stage stage) const {
  return std::ranges::any_of(job_.request.passes, [&](const auto& pass) { return pass.identity.stage == stage; });
}

bool Stages::has_farm_passes(Stage stage) const {
  return std::ranges::count(job_.compiler.passes, stage, &ir::PassIdentity::stage) > 0;
}

bool Stages::client_traces() const {
  const ir::Tracer tracer = job_.request.options.tracer;
  return tracer == ir::Tracer::client || (tracer == ir::Tracer::auto_ && job_.reply.declined);
}

Future<void> Stages::run_through(Stage last) {
  co_await run_pre_grad();
  if (next_ == Stage::frontend && opaque_) job_.reply.declined = *opaque_;
  while (next_ <= last) {
    if (next_ == Stage::frontend && client_traces()) {
      co_await trace_in_client();
    } else if (next_ == Stage::frontend && job_.reply.declined) {
      throw ir::Error(ir::ErrorKind::usage,
                      "the option tracer is 'native', and the native tracer declines: " + *job_.reply.declined);
    } else {
      co_await run_on_workers(last);
    }
  }
}

Future<void> Stages::run_on_workers(Stage last) {
  messages::StageTask task{next_, last, *program_, {}, job_.request.options, job_.request.target};
  const bool traces = next_ <= Stage::frontend && last >= Stage::frontend;
  if (traces || task.options.frozen) task.state = job_.request.state;
  task.state.settings = job_.request.state.settings;
  job_.ports.tell(messages::Heartbeat{fmt::format("a worker, at the {} stage", ir::name_of(next_))});
  messages::StageResult result = co_await job_.ports.ask(std::move(task));

  book_stages(job_, result);
  if (!manifest_.incomplete) manifest_.incomplete = std::move(result.uncacheable);
  for (const ir::PassRun& run : result.runs) {
    farm_changed_client_graph_ |= run.stage == Stage::pre_grad && run.changed;
    job_.reply.passes.push_back(run);
  }
  if (result.declined) {
    job_.reply.declined = std::move(result.declined);
    co_return;
  }
  if (last == Stage::fusion ? !result.artifact : !result.program) {
    throw ir::Error(ir::ErrorKind::internal, fmt::format("a worker gave no result of {}", ir::name_of(last)));
  }
  if (result.program) replace_program(std::move(*result.program));
  if (result.artifact) planned_ = {std::move(*result.artifact), std::move(result.kernels), std::move(result.sources)};
  if (traces) job_.reply.tracer = ir::Tracer::native;
  next_ = after(last);
}

Future<void> Stages::trace_in_client() {
  const Waiting waiting(job_, ir::name_of(Stage::frontend), "client", "this client's tracer");
  messages::Trace request;
  if (farm_changed_client_graph_) request.program = *program_;
  try {
    messages::Traced traced = co_await job_.ports.ask(std::move(request));
    require_level(traced.program, ir::Level::joint, "the client's tracer");
    replace_program(std::move(traced.program));
    if (traced.manifest) replace_manifest(std::move(*traced.manifest));
  } catch (const ir::Error& error) {
    client_failed_ = error.kind() != ir::ErrorKind::unsupported;
    throw;
  }
  job_.reply.tracer = ir::Tracer::client;
  opaque_.reset();
  next_ = Stage::joint;
}

Future<void> Stages::run_python_passes(Stage stage) {
  const std::string who = fmt::format("this client's {} passes", ir::name_of(stage));
  const Waiting waiting(job_, ir::name_of(stage), "client", who);
  messages::RunPasses request{.stage = stage};
  if (stage != Stage::pre_grad) request.program = *program_;
  messages::PassesDone done;
  try {
    done = co_await job_.ports.ask(std::move(request));
    if (done.program) require_level(*done.program, program_->level, who);
  } catch (const ir::Error&) {
    client_failed_ = true;
    throw;
  }

  if (done.program) replace_program(std::move(*done.program));
  // After tracing, a custom op is only called by name: no formula of it is baked into the graph.
  if (stage == Stage::pre_grad && !opaque_) opaque_ = std::move(done.opaque);
  for (ir::PassRun& run : done.runs) run.stage = stage;
  take_runs(done);
}

void Stages::take_runs(messages::PassesDone& done) {
  replace_manifest(std::move(done.manifest));
  for (std::size_t i = 0; i < done.runs.size(); ++i) {
    if (i < done.digests.size()) pass_digests_.push_back({done.runs[i].stage, done.runs[i].name, done.digests[i]});
    job_.reply.passes.push_back(std::move(done.runs[i]));
  }
}

/// The client knows nothing of the farm's passes.
void Stages::replace_manifest(messages::Manifest manifest) {
  manifest_.reads = std::move(manifest.reads);
  if (!manifest_.incomplete) manifest_.incomplete = std::move(manifest.incomplete);
}

void Stages::replace_program(ir::Program program) { program_ = std::make_shared<ir::Program>(std::move(program)); }

}  // namespace fxfarm::actors
