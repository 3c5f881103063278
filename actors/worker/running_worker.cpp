#include "actors/worker/running_worker.hpp"

#include <unistd.h>

#include <caf/actor_system.hpp>
#include <caf/scoped_actor.hpp>

#include "actors/log.hpp"
#include "actors/system.hpp"
#include "actors/worker/memory_watch.hpp"
#include "actors/worker/protocols.hpp"
#include "host/identity.hpp"

namespace fxfarm::actors {
namespace {

/// One for the running stage, and one for heartbeats.
constexpr std::size_t threads = 2;
/// For ZeroMQ's thread to send a last message. The task goes on growing meanwhile.
constexpr std::chrono::milliseconds last_words{50};

messages::WorkerStatus identity_of(const WorkerSettings& settings, const passes::Registry& registry) {
  messages::WorkerStatus status{
      .host = host::host_name(), .pid = getpid(), .build = settings.build, .roles = settings.roles};
  for (const auto& pass : registry.all()) {
    if (!pass->built_in) status.plugins.push_back(passes::identity_of(*pass));
  }
  return status;
}

[[noreturn]] void exit_stuck() {
  log(LogLevel::error, "a cancelled task does not end; exiting");
  std::_Exit(EXIT_FAILURE);
}

}  // namespace

struct RunningWorker::Parts {
  transport::Transport transport;
  SystemConfig config{threads};
  caf::actor_system system{config};
  NetworkActor worker;
  MemoryWatch memory;

  /// A stage cannot be interrupted, so the process ends.
  [[noreturn]] void give_up(transport::PeerId peer, std::int64_t task, const std::string& cause) {
    caf::anon_send(worker, Drain{});
    transport.send(peer, task, messages::Message::of(messages::Failed{ir::ErrorKind::unavailable, cause}));
    log(LogLevel::error, "out of memory; exiting", {{"cause", cause}});
    std::this_thread::sleep_for(last_words);
    std::_Exit(EXIT_FAILURE);
  }
};

RunningWorker::RunningWorker(const WorkerSettings& settings, const passes::Registry& registry,
                             std::function<void()> on_stopped)
    : parts_(std::make_unique<Parts>()) {
  transport::Transport& transport = parts_->transport;
  WorkerLinks links{
      .urls = settings.urls,
      .dial = [&transport, keys = settings.credentials](const std::string& url) { return transport.dial(url, keys); },
      .hang_up = std::bind_front(&transport::Transport::hang_up, &transport),
      .send = std::bind_front(&transport::Transport::send, &transport),
      .on_stopped = std::move(on_stopped),
      .on_stuck = exit_stuck,
      .on_task_begun =
          [parts = parts_.get()](transport::PeerId peer, std::int64_t task) {
            parts->memory.begin(std::bind_front(&Parts::give_up, parts, peer, task));
          },
      .on_task_ended = std::bind_front(&MemoryWatch::end, &parts_->memory)};
  parts_->worker = spawn_worker(parts_->system, identity_of(settings, registry),
                                spawn_runner(parts_->system, settings.roles, registry), std::move(links));
  transport.start(events_for(parts_->worker));
}

RunningWorker::~RunningWorker() {
  caf::anon_send(parts_->worker, Drain{});
  caf::scoped_actor(parts_->system)->wait_for(parts_->worker);
  parts_->transport.stop();
}

}  // namespace fxfarm::actors
