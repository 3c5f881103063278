#include "actors/coordinator/running_coordinator.hpp"

#include <caf/actor_system.hpp>
#include <caf/scoped_actor.hpp>
#include <future>

#include "actors/coordinator/denials.hpp"
#include "actors/coordinator/protocols.hpp"
#include "actors/log.hpp"
#include "actors/system.hpp"
#include "host/limits.hpp"

namespace fxfarm::actors {
namespace {

/// Enough that hits are served while some sessions decode large graphs.
constexpr unsigned min_threads = 4;
constexpr std::chrono::seconds status_timeout{5};

/// An alert on a rate cannot see the first event of a series that was absent before it.
void declare_counters(Metrics& metrics) {
  for (const char* name : {"store_errors", "denied_connections"}) metrics.count(name, {}, 0);
  metrics.count("misses", {"reason", "cold"}, 0);
  metrics.count("bypasses", {"reason", "store"}, 0);
  metrics.count("failures", {"kind", "internal"}, 0);
}

void log_unusable_key(const std::string& cause) { log(LogLevel::warning, "allowed keys ignored", {{"cause", cause}}); }

/// The coordinator keeps these itself, and not every caller may see the namespaces.
std::string exposition_of_savings(const messages::Status& status, bool with_namespaces) {
  Metrics savings;
  savings.count("saved_seconds", {}, status.seconds_saved);
  for (const auto& [name, saved] : status.namespaces) {
    if (with_namespaces) savings.count("namespace_saved_seconds", {"namespace", name}, saved.seconds_saved);
  }
  return savings.exposition();
}

}  // namespace

struct RunningCoordinator::Parts {
  Parts(const CoordinatorSettings& settings, std::function<void()> on_stopped)
      : jobs(start_jobs(system, {.build = settings.build, .cache = settings.cache, .metrics = metrics})),
        services{settings.build,
                 settings.limits,
                 std::bind_front(&transport::Transport::send, &transport),
                 *metrics,
                 activity,
                 *jobs,
                 settings.local_workers} {
    const auto keys = settings.cache.keys.empty()
                          ? nullptr
                          : std::make_shared<transport::KeyDirectory>(settings.cache.keys, log_unusable_key);
    // ZeroMQ drops what is over its limit in silence, so it is set higher: a modest excess then gets an answer.
    const std::int64_t frame_bytes = 2 * settings.limits.message_bytes();
    url = transport.listen(settings.listen, keys, frame_bytes,
                           settings.insecure ? transport::Keyless::anyone : transport::Keyless::own_user);
    if (!settings.listen_locally.empty()) transport.listen(settings.listen_locally, nullptr, frame_bytes);
    coordinator = spawn_coordinator(system, services, {keys, settings.stoppable, std::move(on_stopped)});
    declare_counters(*metrics);
    transport::Transport::Events events = events_for(coordinator);
    events.denied = Denials(*metrics);
    transport.start(std::move(events));
  }

  const std::shared_ptr<Metrics> metrics = std::make_shared<Metrics>();
  Activity activity;
  transport::Transport transport;
  SystemConfig config{std::max<std::size_t>(min_threads, host::HostLimits().cores())};
  caf::actor_system system{config};
  const std::unique_ptr<Jobs> jobs;
  const Services services;
  CoordinatorActor coordinator;
  std::string url;
};

RunningCoordinator::RunningCoordinator(const CoordinatorSettings& settings, std::function<void()> on_stopped)
    : parts_(std::make_unique<Parts>(settings, std::move(on_stopped))) {}

RunningCoordinator::~RunningCoordinator() {
  drain();
  caf::scoped_actor(parts_->system)->wait_for(parts_->coordinator);
  parts_->transport.stop();
}

const std::string& RunningCoordinator::url() const { return parts_->url; }
void RunningCoordinator::drain() { caf::anon_send(parts_->coordinator, Drain{}); }

messages::Status RunningCoordinator::status() {
  messages::Status status;
  const caf::scoped_actor self(parts_->system);
  bool answered = false;
  self->request(parts_->coordinator, status_timeout, messages::StatusRequest{})
      .receive(
          [&](messages::Status& answer) {
            status = std::move(answer);
            answered = true;
          },
          [](const caf::error&) {});
  if (!answered) throw ir::Error(ir::ErrorKind::unavailable, "the coordinator does not answer");
  return status;
}

messages::Status RunningCoordinator::status_with_store() {
  messages::Status result = status();
  const auto promise = std::make_shared<std::promise<messages::StoreStatus>>();
  std::future<messages::StoreStatus> checked = promise->get_future();
  parts_->jobs->check_store([promise](messages::StoreStatus store) { promise->set_value(std::move(store)); });
  if (checked.wait_for(status_timeout) != std::future_status::ready) {
    throw ir::Error(ir::ErrorKind::unavailable, "the coordinator does not answer");
  }
  result.store = checked.get();
  return result;
}

Overview RunningCoordinator::overview() {
  return {status_with_store(), parts_->activity.history(), parts_->metrics->by_label("misses")};
}

std::string RunningCoordinator::metrics(bool with_namespaces) {
  const messages::Status now = status_with_store();
  parts_->metrics->set("store_up", now.store.up ? 1 : 0);
  parts_->metrics->set("workers", std::ssize(now.workers));
  parts_->metrics->set("workers_of_other_builds", std::ssize(now.workers_of_other_builds));
  parts_->metrics->set("open_jobs", now.open_jobs);
  parts_->metrics->set("queue_depth", now.queued_tasks);
  return parts_->metrics->exposition() + exposition_of_savings(now, with_namespaces);
}

}  // namespace fxfarm::actors
