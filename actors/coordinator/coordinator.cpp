// The actor that every message to a coordinator reaches first.
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <caf/actor_system.hpp>
#include <caf/scheduler/abstract_coordinator.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <random>

#include "actors/coordinator/protocols.hpp"
#include "actors/log.hpp"

namespace fxfarm::actors {
namespace {

using messages::Failed;
using messages::Message;
using transport::KeyRole;
using transport::PeerId;
using transport::Received;

/// Missed heartbeats after which a client's job, and with it any lease, is given up.
constexpr int client_silence_ticks = 6;
constexpr double full_retry_seconds = 0.25;
/// A worker that was just restarted is back within this, so a plug-in that is still missing then is an error.
constexpr int plugin_wait_ticks = 2;
/// What the coordinator decodes itself is small, and must not hold it up.
constexpr std::size_t max_control_bytes = std::size_t{1} << 20;

bool is_task_result(const Message& message) {
  return message.is<messages::StageResult>() || message.is<messages::CodegenResult>() ||
         message.is<messages::LinkResult>();
}

Caller caller_of(const Received& received, const std::optional<transport::Grant>& grant) {
  return {grant ? grant->name : "", received.address};
}

/// A worker's key sees every graph, and without keys there is one namespace.
void hide_other_namespaces(messages::Status& status, const std::optional<transport::Grant>& grant) {
  if (!grant || grant->role == KeyRole::worker) return;
  std::erase_if(status.namespaces, [&](const auto& each) { return each.first != grant->name_space; });
}

template <class T>
T control_message(const Message& message) {
  if (message.body.size() > max_control_bytes) throw ir::Error(ir::ErrorKind::limit, message.type + " is too large");
  return message.as<T>();
}

class Coordinator : public CoordinatorActor::base {
 public:
  Coordinator(caf::actor_config& config, const Services* services, CoordinatorPolicy policy)
      : CoordinatorActor::base(config),
        services_(*services),
        policy_(std::move(policy)),
        scheduler_(services->build, services->limits, services->send, services->metrics) {}

  behavior_type make_behavior() override {
    for (const char* name :
         {"requests", "compiles", "hits", "joined", "loaded_without_dynamo", "abandoned_jobs", "deferred_requests"}) {
      services_.metrics.count(name, {}, 0);
    }
    set_down_handler([this](const caf::down_msg& down) { session_ended(down); });
    set_error_handler([](caf::error&) {});  // from a session that ended before a message reached it
    return {[this](Received& received) { hear(received); },
            [this](const transport::Lost& lost) { drop_peer(lost); },
            [this](Tick) { tick(); },
            [this](Drain) { drain(); },
            [this](TaskOrder& order) {
              auto promise = make_response_promise<TaskOutcome>();
              if (job_ids_.contains(order.owner.job)) {
                scheduler_.submit(std::move(order),
                                  [promise](TaskOutcome outcome) mutable { promise.deliver(std::move(outcome)); });
              }
              return promise;
            },
            [this](FindWorkers& wanted) {
              auto promise = make_response_promise<WorkersFound>();
              Search search{std::move(wanted), promise};
              if (!settle(search)) searches_.push_back(std::move(search));
              return promise;
            },
            [this](RequestRead& read) { note_request(std::move(read)); },
            [this](messages::StatusRequest) { return status(); }};
  }

  void on_exit() override {
    searches_.clear();
    policy_.on_stopped();
  }

 private:
  using JobKey = std::pair<PeerId, std::int64_t>;
  struct OpenJob {
    SessionActor session;
    std::string id;
    Caller caller;
    bool is_of_a_frame = false;
    bool may_wait_for_inductor = false;
    std::int64_t ticks = 0;
    int silent_ticks = 0;
  };
  using OpenJobs = std::map<JobKey, OpenJob>;
  struct Search {
    FindWorkers wanted;
    caf::typed_response_promise<WorkersFound> promise;
    std::int64_t ticks = 0;
  };

  void reply(const Received& to, const auto& message) const { services_.send(to.peer, to.job, Message::of(message)); }

  void hear(Received& received) {
    std::optional<transport::Grant> grant;
    try {
      grant = grant_of(received);
      route(received, grant);
    } catch (const ir::Error& error) {
      services_.metrics.count("rejected_messages", {"kind", ir::name_of(error.kind())});
      log(LogLevel::info, "message rejected", caller_of(received, grant),
          {{"type", received.message.type}, {"cause", error.what()}});
      if (error.kind() == ir::ErrorKind::refused) drop_peer({received.peer, error.kind(), error.what()});
      if (const auto job = jobs_.find({received.peer, received.job}); job != jobs_.end()) abandon(job, error.what());
      reply(received, Failed{error.kind(), error.what()});
    }
  }

  /// Absent for a peer on a socket without keys.
  std::optional<transport::Grant> grant_of(const Received& received) const {
    if (received.key.empty()) return std::nullopt;
    auto grant = policy_.keys->find(received.key);
    if (!grant) throw ir::Error(ir::ErrorKind::refused, "the key has been revoked");
    return grant;
  }

  void route(Received& received, const std::optional<transport::Grant>& grant) {
    const Message& message = received.message;
    if (message.is<messages::Hello>()) {
      if (draining_) return reply(received, messages::Draining{});
      return reply(received, messages::Welcome{services_.build, services_.limits.message_bytes()});
    }
    if (message.is<messages::StatusRequest>()) return open_status(received, grant);
    const bool from_worker = message.is<messages::WorkerStatus>() || is_task_result(message) ||
                             (message.is<Failed>() && scheduler_.has_worker(received.peer));
    if (grant && from_worker != (grant->role == KeyRole::worker)) {
      throw ir::Error(ir::ErrorKind::refused, fmt::format("a {} key does not admit a {}", ir::name_of(grant->role),
                                                          from_worker ? "worker" : "client"));
    }
    from_worker ? hear_worker(received) : hear_client(received, grant.value_or(transport::Grant{}));
  }

  void hear_worker(Received& received) {
    if (!received.message.is<messages::WorkerStatus>()) {
      return scheduler_.worker_answered(received.peer, received.job, std::move(received.message));
    }
    scheduler_.worker_spoke(received.peer, control_message<messages::WorkerStatus>(received.message));
    searches_.remove_if([this](Search& search) { return settle(search); });
  }

  void hear_client(Received& received, const transport::Grant& grant) {
    Message& message = received.message;
    if (std::ssize(message.body) > services_.limits.message_bytes()) {
      throw ir::Error(ir::ErrorKind::limit, fmt::format("a message of {} bytes is over the farm's limit of {}",
                                                        message.body.size(), services_.limits.message_bytes()));
    }
    if (const auto job = jobs_.find({received.peer, received.job}); job != jobs_.end()) {
      job->second.silent_ticks = 0;
      if (!message.is<messages::Heartbeat>()) send(job->second.session, std::move(message));
    } else if (message.is<messages::CompileRequest>() || message.is<messages::FrameRequest>()) {
      open_job(received, grant);
    } else if (message.is<messages::CacheQuery>()) {
      open_query(received, grant);
    } else if (message.is<messages::KeepPiece>() || message.is<messages::PieceId>()) {
      open_transfer(received, grant);
    } else if (message.is<messages::StopRequest>()) {
      if (!policy_.stoppable)
        throw ir::Error(ir::ErrorKind::usage, "only an embedded farm stops on request; send SIGTERM");
      reply(received, messages::Draining{});
      drain();
    } else if (!is_late(message)) {
      throw ir::Error(ir::ErrorKind::invalid, fmt::format("unknown message type {:?}", message.type));
    }
  }

  /// For a job that has just ended.
  static bool is_late(const Message& message) {
    return message.is<messages::Heartbeat>() || message.is<Failed>() || message.is<messages::PassesDone>() ||
           message.is<messages::Traced>() || message.is<messages::ReadsChecked>() ||
           message.is<messages::FrameChecked>() || message.is<messages::FrameTraced>() || message.is<messages::Built>();
  }

  void defer(const Received& received) {
    services_.metrics.count("deferred_requests");
    reply(received, messages::Retry{"room in the farm's queue", full_retry_seconds});
  }

  /// For an answer that waits for the store. There is none for a peer that has too many of those open.
  std::function<void(Message)> later_reply(const Received& received) {
    std::shared_ptr<PeerId>& peer = awaiting_store_[received.peer];
    if (!peer) peer = std::make_shared<PeerId>(received.peer);
    if (peer.use_count() > services_.limits.jobs_a_client) return nullptr;
    return [send = services_.send, peer, job = received.job](Message answer) { send(*peer, job, std::move(answer)); };
  }

  void open_query(const Received& received, const transport::Grant& grant) {
    std::function<void(Message)> answer = later_reply(received);
    if (!answer) return defer(received);
    auto query = control_message<messages::CacheQuery>(received.message);
    const bool removes = query.verb == messages::CacheVerb::remove || query.verb == messages::CacheVerb::clear;
    log(removes ? LogLevel::info : LogLevel::debug, "cache query", {grant.name, received.address, query.client},
        {{"namespace", grant.name_space}, {"verb", ir::name_of(query.verb)}});
    services_.jobs.query(grant.name_space, grant.role == KeyRole::read_only, std::move(query), std::move(answer));
  }

  void open_transfer(Received& received, const transport::Grant& grant) {
    std::function<void(Message)> answer = later_reply(received);
    if (!answer) return defer(received);
    const bool read_only = grant.role == KeyRole::read_only;
    services_.jobs.transfer(grant.name_space, read_only, std::move(received.message), std::move(answer));
  }

  void open_status(const Received& received, const std::optional<transport::Grant>& grant) {
    std::function<void(Message)> answer = later_reply(received);
    if (!answer) return defer(received);
    messages::Status shown = status();
    hide_other_namespaces(shown, grant);
    services_.jobs.check_store([shown, answer = std::move(answer)](messages::StoreStatus store) mutable {
      shown.store = std::move(store);
      answer(Message::of(shown));
    });
  }

  /// Frames and graphs each have the whole limit. Otherwise frames could fill it, and then wait for their graphs.
  bool has_room(PeerId peer, bool for_a_frame) {
    const auto [first, last] = jobs_of(peer);
    const auto is_alike = [&](const auto& job) { return job.second.is_of_a_frame == for_a_frame; };
    return (for_a_frame ? open_frames_ : std::ssize(jobs_) - open_frames_) < services_.limits.jobs &&
           std::count_if(first, last, is_alike) < services_.limits.jobs_a_client;
  }

  void open_job(Received& received, const transport::Grant& grant) {
    if (draining_) return reply(received, messages::Draining{});
    const bool is_of_a_frame = received.message.is<messages::FrameRequest>();
    if (!has_room(received.peer, is_of_a_frame)) return defer(received);
    const std::string id = fmt::format("{:08x}-{}", instance_, ++last_job_);
    const JobKey key{received.peer, received.job};
    const Caller caller = caller_of(received, grant);
    const SessionActor session = spawn_session(system(), services_,
                                               {{id, grant.name_space, received.peer},
                                                received.job,
                                                grant.role == KeyRole::read_only,
                                                caf::actor_cast<CoordinatorActor>(this),
                                                caller});
    monitor(session);
    send(session, std::move(received.message));
    jobs_.emplace(key, OpenJob{session, id, caller, is_of_a_frame});
    job_ids_.insert(id);
    sessions_.emplace(session.id(), key);
    if (is_of_a_frame) {
      ++open_frames_;
    } else {
      services_.metrics.count("requests");
    }
    log(LogLevel::debug, "job opened", caller, {{"job", id}, {"namespace", grant.name_space}});
  }

  void note_request(RequestRead read) {
    const auto session = sessions_.find(current_sender()->id());
    const auto job = session == sessions_.end() ? jobs_.end() : jobs_.find(session->second);
    if (job == jobs_.end()) return;
    job->second.caller.client = std::move(read.client);
    job->second.may_wait_for_inductor = read.may_wait_for_inductor;
  }

  std::pair<OpenJobs::iterator, OpenJobs::iterator> jobs_of(PeerId peer) {
    return {jobs_.lower_bound({peer, INT64_MIN}), jobs_.upper_bound({peer, INT64_MAX})};
  }

  OpenJobs::iterator forget(OpenJobs::iterator job) {
    scheduler_.cancel(job->second.id);
    job_ids_.erase(job->second.id);
    if (job->second.is_of_a_frame) --open_frames_;
    return jobs_.erase(job);
  }

  OpenJobs::iterator abandon(OpenJobs::iterator job, std::string_view cause) {
    log(LogLevel::info, "job abandoned", job->second.caller, {{"job", job->second.id}, {"cause", cause}});
    if (!job->second.is_of_a_frame) services_.metrics.count("abandoned_jobs");
    send_exit(job->second.session, caf::exit_reason::user_shutdown);
    return forget(job);
  }

  OpenJobs::iterator abandon_with(OpenJobs::iterator job, const auto& last_word, std::string_view cause) {
    services_.send(job->first.first, job->first.second, Message::of(last_word));
    return abandon(job, cause);
  }

  void session_ended(const caf::down_msg& down) {
    const auto job = jobs_.find(sessions_.extract(down.source.id()).mapped());
    if (job != jobs_.end() && job->second.session.id() == down.source.id()) {
      const Failed crash{ir::ErrorKind::internal, "the job's session crashed"};
      down.reason ? abandon_with(job, crash, crash.message) : forget(job);
    }
    if (draining_ && sessions_.empty()) quit();
  }

  void drop_peer(const transport::Lost& lost) {
    scheduler_.worker_lost(lost);
    for (auto [job, last] = jobs_of(lost.peer); job != last;) job = abandon(job, lost.cause);
  }

  void tick() {
    ++ticks_;
    for (auto job = jobs_.begin(); job != jobs_.end();) job = age(job);
    std::erase_if(awaiting_store_, [](const auto& peer) { return peer.second.use_count() == 1; });
    scheduler_.tick();
    services_.activity.tick(static_cast<std::int64_t>(scheduler_.queued()));
    searches_.remove_if([this](Search& search) {
      ++search.ticks;
      return settle(search);
    });
  }

  OpenJobs::iterator age(OpenJobs::iterator job) {
    const Limits& limits = services_.limits;
    if (++job->second.silent_ticks > client_silence_ticks) {
      return abandon_with(job, messages::Retry{"a new start, since the client fell silent"}, "the client fell silent");
    }
    const bool is_long = job->second.may_wait_for_inductor;
    const std::int64_t allowed = is_long ? limits.seconds_with_inductor() : limits.compile_seconds;
    if (++job->second.ticks > allowed) {
      const auto text =
          fmt::format("the compile took more than {} s (--max-{}-seconds)", allowed, is_long ? "inductor" : "compile");
      return abandon_with(job, Failed{ir::ErrorKind::limit, text}, text);
    }
    if (draining_ && ticks_ > drain_deadline_)
      return abandon_with(job, messages::Draining{}, "the drain ran out of time");
    send(job->second.session, Tick{});
    return std::next(job);
  }

  /// Answers the search if its time has come.
  bool settle(Search& search) {
    if (auto passes = scheduler_.find_plugins(search.wanted.passes)) {
      const std::size_t workers = std::max(scheduler_.workers_with(ir::Stage::codegen), services_.local_workers);
      search.promise.deliver(WorkersFound{std::move(*passes), workers});
      return true;
    }
    const bool has_workers = !status().workers.empty();
    if (search.ticks <= (has_workers ? plugin_wait_ticks : services_.limits.worker_wait_seconds)) return false;
    std::erase_if(search.wanted.passes,
                  [this](const std::string& name) { return scheduler_.find_plugins({name}).has_value(); });
    search.promise.deliver(to_error(has_workers ? ir::ErrorKind::pass : ir::ErrorKind::unavailable,
                                    fmt::format("no worker has the plug-in pass '{}' that farm_passes names; start "
                                                "workers with --plugin, or set FXFARM_PLUGINS for the embedded farm",
                                                fmt::join(search.wanted.passes, "', '"))));
    return true;
  }

  void drain() {
    if (std::exchange(draining_, true)) return;
    drain_deadline_ = ticks_ + services_.limits.drain_seconds;
    log(LogLevel::info, "draining", {{"open_jobs", std::to_string(jobs_.size())}});
    // A client that is tracing would keep this farm alive, while it waits for the next one to take its graph.
    for (auto job = jobs_.begin(); job != jobs_.end();) {
      job = job->second.is_of_a_frame ? abandon_with(job, messages::Draining{}, "the farm drains") : std::next(job);
    }
    if (sessions_.empty()) quit();
  }

  /// A frame and the graph that its client compiles for it count as one.
  std::int64_t open_jobs() const {
    std::map<PeerId, std::array<std::int64_t, 2>> by_kind;
    for (const auto& [key, job] : jobs_) ++by_kind[key.first].at(job.is_of_a_frame ? 1 : 0);
    std::int64_t count = 0;
    for (const auto& [peer, counts] : by_kind) count += std::ranges::max(counts);
    return count;
  }

  messages::Status status() const {
    messages::Status status{.build = services_.build, .pid = getpid(), .uptime_seconds = ticks_, .draining = draining_};
    scheduler_.report(status);
    status.counters = services_.metrics.totals();
    status.compiles = status.counters["compiles"];
    status.hits = status.counters["hits"];
    status.joined = status.counters["joined"];
    status.failures = status.counters["failures"];
    status.open_jobs = open_jobs();
    status.namespaces = services_.activity.savings();
    for (const auto& [name, saved] : status.namespaces) status.seconds_saved += saved.seconds_saved;
    return status;
  }

  const Services& services_;
  const CoordinatorPolicy policy_;
  Scheduler scheduler_;
  OpenJobs jobs_;
  std::int64_t open_frames_ = 0;
  std::set<std::string> job_ids_;
  /// Those that still live, even if their job was abandoned.
  std::map<caf::actor_id, JobKey> sessions_;
  std::list<Search> searches_;
  /// Each `later_reply` holds a copy, so the use count tells how many a peer has.
  std::map<PeerId, std::shared_ptr<PeerId>> awaiting_store_;
  const unsigned instance_ = std::random_device()();
  std::int64_t last_job_ = 0;
  std::int64_t ticks_ = 0;
  bool draining_ = false;
  std::int64_t drain_deadline_ = 0;
};

}  // namespace

CoordinatorActor spawn_coordinator(caf::actor_system& system, const Services& services, CoordinatorPolicy policy) {
  if (!system.scheduler().detaches_utility_actors()) return system.spawn<Coordinator>(&services, std::move(policy));
  // On a thread of its own. In the pool it would queue behind every session of a burst of requests, and clients would
  // take it for dead.
  return system.spawn<Coordinator, caf::detached>(&services, std::move(policy));
}

}  // namespace fxfarm::actors
