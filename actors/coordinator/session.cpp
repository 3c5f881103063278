// One job as its client sees it.
#include <fmt/format.h>

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>

#include "actors/coordinator/protocols.hpp"
#include "actors/log.hpp"
#include "messages/artifact.hpp"

namespace fxfarm::actors {
namespace {

using messages::Compiled;
using messages::CompileRequest;
using messages::Failed;
using messages::FrameRequest;
using messages::Message;

std::string_view counter_of(messages::CacheResult result) {
  if (result == messages::CacheResult::hit) return "hits";
  return result == messages::CacheResult::joined ? "joined" : "compiles";
}

/// The one client that runs artifacts without saying which, or looking at theirs, is fxfarm's own of protocol 1.
std::optional<std::int64_t> artifacts_run_by(const CompileRequest& request) {
  constexpr std::size_t digits_of_its_build = 16;
  const std::string& build = request.client_build;
  const bool is_own = build.size() == digits_of_its_build && build.find_first_not_of("0123456789abcdef") == build.npos;
  return request.artifact_version || !is_own ? request.artifact_version : messages::first_artifact_version;
}

void check_artifact_version(const CompileRequest& request) {
  const std::optional<std::int64_t> version = artifacts_run_by(request);
  if (!version || version == messages::artifact_version) return;
  throw ir::Error(ir::ErrorKind::refused,
                  fmt::format("the farm makes artifacts of version {}, and this client runs version {}; install the "
                              "same fxfarm on both sides",
                              messages::artifact_version, *version));
}

CompileRequest& compile_in(CompileRequest& request) { return request; }
CompileRequest& compile_in(FrameRequest& request) { return request.compile; }

class Session : public SessionActor::base {
 public:
  Session(caf::actor_config& config, const Services* services, SessionSetup setup)
      : SessionActor::base(config), services_(*services), setup_(std::move(setup)) {}

  behavior_type make_behavior() override {
    return {[this](const messages::RunPasses& question) { return ask<messages::PassesDone>(Message::of(question)); },
            [this](const messages::Trace& question) { return ask<messages::Traced>(Message::of(question)); },
            [this](const messages::Build& question) { return ask<messages::Built>(Message::of(question)); },
            [this](const messages::CheckReads& question) { return ask<messages::ReadsChecked>(Message::of(question)); },
            [this](const messages::CheckFrame& question) { return ask<messages::FrameChecked>(Message::of(question)); },
            [this](const messages::TraceFrame& question) { return ask<messages::FrameTraced>(Message::of(question)); },
            [this](messages::Heartbeat& heartbeat) { heartbeat_ = std::move(heartbeat); },
            [this](const Message& message) {
              try {
                hear(message);
              } catch (const std::exception& error) {
                fail(failure_of(to_error(error)));
              }
            },
            [this](Tick) { tell(Message::of(heartbeat_)); }};
  }

  void on_exit() override {
    if (job_) send_exit(job_, caf::exit_reason::user_shutdown);
    if (workers_) send_exit(workers_, caf::exit_reason::user_shutdown);
    job_ = nullptr;
    workers_ = nullptr;
    setup_.coordinator = nullptr;
    awaited_ = nullptr;
  }

 private:
  void tell(Message message) const {
    if (!client_left_) services_.send(setup_.owner.client, setup_.number, std::move(message));
  }

  void hear(const Message& message) {
    if (!std::exchange(begun_, true)) {
      is_of_a_frame_ = message.is<FrameRequest>();
      return is_of_a_frame_ ? begin<FrameRequest, messages::FrameDone>(message)
                            : begin<CompileRequest, Compiled>(message);
    }
    if (message.is<Failed>()) {
      const auto failed = message.as<Failed>();
      client_left_ = true;
      if (!awaited_ || failed.kind == ir::ErrorKind::cancelled) return fail(failed);
    }
    if (!awaited_) throw ir::Error(ir::ErrorKind::invalid, "the farm asked for no " + message.type);
    std::exchange(awaited_, nullptr)(message);
  }

  template <class Request, class Reply>
  void begin(const Message& message) {
    const auto wanted = std::make_shared<Request>(message.as<Request>());
    CompileRequest& compile = compile_in(*wanted);
    label_ = compile.label;
    setup_.caller.client = std::move(compile.client);
    // A frame's job stays open while its graphs compile.
    send(setup_.coordinator, RequestRead{setup_.caller.client, is_of_a_frame_ || compile.is_for_inductor()});
    check_artifact_version(compile);
    if (!is_of_a_frame_) admit(compile.program, services_.limits);
    request(setup_.coordinator, caf::infinite, FindWorkers{compile.options.farm_passes})
        .then([this, wanted](WorkersFound& found) { run<Reply>(std::move(*wanted), std::move(found)); },
              [this](const caf::error& error) { fail(failure_of(error)); });
  }

  template <class Reply, class Request>
  void run(Request wanted, WorkersFound found) {
    if (!is_of_a_frame_) workers_ = spawn_dispatcher(system(), setup_.coordinator, setup_.owner, found);
    JobContext context{setup_.owner.job, caf::actor_cast<ClientActor>(this),
                       workers_,         setup_.owner.name_space,
                       setup_.read_only, std::move(found.passes)};
    if (compile_in(wanted).is_for_inductor()) context.lease_deadline.emplace(services_.limits.inductor_seconds);
    job_ = services_.jobs.spawn(std::move(context));
    request(job_, caf::infinite, std::move(wanted))
        .then(
            [this](const Reply& reply) {
              note(reply);
              tell(Message::of(reply));
              quit();
            },
            [this](const caf::error& error) { fail(failure_of(error)); });
  }

  template <class Answer>
  caf::typed_response_promise<Answer> ask(Message question) {
    auto promise = make_response_promise<Answer>();
    awaited_ = [this, promise](const Message& message) mutable {
      if (message.is<Failed>()) {
        const auto failed = message.as<Failed>();
        promise.deliver(to_error(failed.kind, failed.message));
        return;
      }
      auto answer = message.as<Answer>();
      if constexpr (requires { answer.program; }) check(answer.program);
      promise.deliver(std::move(answer));
    };
    tell(std::move(question));
    return promise;
  }

  void check(const ir::Program& program) const { admit(program, services_.limits); }
  void check(const std::optional<ir::Program>& program) const {
    if (program) check(*program);
  }

  /// Gives the seconds that the job took.
  double record(std::string_view outcome, const std::string& key, const std::string& reason,
                double seconds_saved = 0) const {
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - started_;
    services_.activity.record({setup_.owner.job, setup_.owner.name_space, std::string(outcome), key, label_, reason,
                               taken.count(), seconds_saved});
    return taken.count();
  }

  /// Counts and logs are of graphs. After a miss, the frame's graphs have jobs of their own.
  void note(const messages::FrameDone& done) const {
    for (const Compiled& graph : done.graphs) {
      services_.metrics.count("requests");
      services_.metrics.count("loaded_without_dynamo");
      note(graph);
    }
  }

  void note(const Compiled& compiled) const {
    const double elapsed =
        record(ir::name_of(compiled.cache), compiled.key, compiled.reason.value_or(""), compiled.seconds_saved);
    Metrics& metrics = services_.metrics;
    metrics.count(counter_of(compiled.cache));
    metrics.observe("job_seconds", {"cache", ir::name_of(compiled.cache)}, elapsed);
    for (const auto& [stage, seconds] : compiled.seconds) {
      if (ir::enum_named<ir::Stage>(stage)) metrics.observe("stage_seconds", {"stage", stage}, seconds);
    }
    log(LogLevel::info, "job done", setup_.caller,
        {{"job", setup_.owner.job},
         {"namespace", setup_.owner.name_space},
         {"function", label_},
         {"cache", ir::name_of(compiled.cache)},
         {"key", compiled.key},
         {"seconds", fmt::format("{:.3f}", elapsed)}});
  }

  void fail(const Failed& failure) {
    if (!is_of_a_frame_) note(failure);
    tell(Message::of(failure));
    quit();
  }

  void note(const Failed& failure) const {
    record("failed", "", failure.message);
    services_.metrics.count("failures", {"kind", ir::name_of(failure.kind)});
    log(failure.kind == ir::ErrorKind::internal ? LogLevel::error : LogLevel::info, "job failed", setup_.caller,
        {{"job", setup_.owner.job},
         {"namespace", setup_.owner.name_space},
         {"function", label_},
         {"kind", ir::name_of(failure.kind)},
         {"message", failure.message}});
  }

  const Services& services_;
  SessionSetup setup_;
  const std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  std::string label_;
  JobActor job_;
  WorkersActor workers_;
  messages::Heartbeat heartbeat_;
  /// Takes the client's answer to the open question.
  std::function<void(const Message&)> awaited_;
  bool begun_ = false;
  bool is_of_a_frame_ = false;
  /// It has sent `Failed`. The job may still have a verdict to store.
  bool client_left_ = false;
};

}  // namespace

SessionActor spawn_session(caf::actor_system& system, const Services& services, SessionSetup setup) {
  return system.spawn<Session>(&services, std::move(setup));
}

}  // namespace fxfarm::actors
