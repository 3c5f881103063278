// The messages between a client and a coordinator. docs/internals/protocol.md gives their encoding and their order.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/call_state.hpp"
#include "ir/error.hpp"
#include "ir/plan/plan.hpp"
#include "ir/program.hpp"
#include "ir/stage.hpp"
#include "messages/options.hpp"

namespace fxfarm::messages {

/// A Python pass, which only the client can run.
struct ClientPass {
  ir::PassIdentity identity;
  /// Digests of its code and of the data that it reaches, by field, such as "closure factor".
  std::map<std::string, std::string> fingerprint;
  FXFARM_FIELDS(ClientPass, identity, fingerprint);
};

/// Client: starts a job, which ends with `Compiled` or `Failed`.
struct CompileRequest {
  /// Usually at Dynamo's level. A joint program skips the pre-grad and frontend stages.
  ir::Program program;
  ir::CallState state;
  Options options;
  ir::Target target = ir::default_target;
  /// The identity of PyTorch, and of the client's own code.
  std::string torch_build;
  std::string client_build;
  /// In running order.
  std::vector<ClientPass> passes;
  /// What hides behaviour in Python, such as a custom op's name. If set, the first cache level cannot be trusted.
  std::optional<std::string> opaque;
  /// The version of the artifacts that the client runs. A farm that makes another refuses the request.
  std::optional<std::int64_t> artifact_version;
  /// With the option `compiler` at `inductor`: all that Inductor's code depends on beside the rest of the request.
  std::map<std::string, std::string> inductor;
  /// The id of a stored artifact that this client could not load. It counts as absent, and is in no key.
  std::string unusable;

  // These are for people, and in no key.
  /// What is compiled, such as "Net.forward (/src/net.py:12)".
  std::string label;
  /// For the graph's inputs, in order, such as "encoder.0.weight".
  std::vector<std::string> input_names;
  /// What the client calls itself, such as "host:pid".
  std::string client;
  /// Why level 0 missed.
  std::string traced_because;
  FXFARM_FIELDS(CompileRequest, program, state, options, target, torch_build, client_build, passes, opaque,
                artifact_version, inductor, unusable, label, input_names, client, traced_because);

  bool is_for_inductor() const { return options.compiler == Builder::inductor; }
};

/// Something outside the graph that a Python pass has read.
struct Read {
  ir::Stage stage = ir::Stage::post_grad;
  std::string pass;
  /// Such as "variable RANK". Only the client interprets it.
  std::string what;
  /// Of what was found there, and never the value itself.
  std::string digest;
  FXFARM_FIELDS(Read, stage, pass, what, digest);

  /// Whether both are of the same thing, whatever they found.
  bool is_of(const Read& other) const { return stage == other.stage && pass == other.pass && what == other.what; }
};

/// All that the passes of a job have read so far.
struct Manifest {
  /// In order, since what a pass finds may decide what it reads next.
  std::vector<Read> reads;
  /// Why no list can be whole, as when a pass has started a process. The result is then not cached.
  std::optional<std::string> incomplete;
  FXFARM_FIELDS(Manifest, reads, incomplete);
};

/// Coordinator: an earlier compile of this key read these. Answer `ReadsChecked` with what your passes would find.
struct CheckReads {
  /// Without digests.
  std::vector<Read> reads;
  FXFARM_FIELDS(CheckReads, reads);
};

struct ReadsChecked {
  /// One for each read.
  std::vector<std::string> digests;
  FXFARM_FIELDS(ReadsChecked, digests);
};

/// Coordinator: run your passes of this stage, and answer `PassesDone`.
struct RunPasses {
  ir::Stage stage = ir::Stage::pre_grad;
  /// Absent at `pre_grad`, where the client holds the graph.
  std::optional<ir::Program> program;
  FXFARM_FIELDS(RunPasses, stage, program);
};

struct PassesDone {
  /// Absent if no pass changed anything.
  std::optional<ir::Program> program;
  /// As in `CompileRequest`, for what the passes added.
  std::optional<std::string> opaque;
  std::vector<ir::PassRun> runs;
  /// For each run, a digest of the graph that it left. `audit` compares them.
  std::vector<std::string> digests;
  Manifest manifest;
  FXFARM_FIELDS(PassesDone, program, opaque, runs, digests, manifest);
};

/// Coordinator: trace with AOTAutograd, and answer `Traced`.
struct Trace {
  /// Present only if a pass on the farm changed the graph that the client holds.
  std::optional<ir::Program> program;
  FXFARM_FIELDS(Trace, program);
};

struct Traced {
  ir::Program program;
  /// Tracing runs the functions that pre-grad passes have inserted.
  std::optional<Manifest> manifest;
  FXFARM_FIELDS(Traced, program, manifest);
};

/// Either side, once a second while a job is open. The coordinator's says what the job waits for.
struct Heartbeat {
  std::string waiting_for;
  FXFARM_FIELDS(Heartbeat, waiting_for);
};

FXFARM_ENUM(CacheResult, hit, miss, joined, bypass);

/// A part of a job's time. `start` is in seconds from the arrival of the request.
struct Span {
  std::string name;
  /// "client", "coordinator", or a worker's name.
  std::string where;
  double start = 0;
  double seconds = 0;
  FXFARM_FIELDS(Span, name, where, start, seconds);
};

struct Compiled {
  /// As messages/artifact.hpp encodes it, or as a client has `Built` it. A coordinator passes it on unread.
  ir::Bytes artifact;
  std::string key;
  CacheResult cache = CacheResult::miss;
  std::optional<std::string> reason;
  /// `native` or `client`; absent where nothing was traced.
  std::optional<ir::Tracer> tracer;
  /// Why the native tracer declined. For Inductor, in place of an artifact: why only traced graphs can be looked up.
  std::optional<std::string> declined;
  /// `early` or `late`.
  ir::PreGradTiming pre_grad_timing = ir::PreGradTiming::late;
  std::int32_t kernels_built = 0;
  std::int32_t kernels_reused = 0;
  std::map<std::string, double> seconds;
  std::vector<ir::PassRun> passes;
  /// The client shows each text once a process.
  std::vector<std::string> warnings;
  std::vector<Span> timeline;
  /// For each kernel of the artifact, the "file:line" of its ops. Absent on a hit: entries hold no paths.
  std::vector<std::vector<std::string>> kernel_sources;
  /// For a hit or a join: how long the compile took that it did not repeat.
  double seconds_saved = 0;
  /// Of the key: 1 or 2.
  std::int32_t level = 1;
  /// With the key, it makes a `GraphLink`.
  std::string artifact_id;
  FXFARM_FIELDS(Compiled, artifact, key, cache, reason, tracer, declined, pre_grad_timing, kernels_built,
                kernels_reused, seconds, passes, warnings, timeline, kernel_sources, seconds_saved, level, artifact_id);
};

/// Either side: the job is over. From a client it also cancels. Its `unsupported`, in answer to `Trace`, is a verdict
/// on the graph that may be cached; any other failure of a client is its own.
struct Failed {
  ir::ErrorKind kind = ir::ErrorKind::internal;
  std::string message;
  FXFARM_FIELDS(Failed, kind, message);
};

}  // namespace fxfarm::messages
