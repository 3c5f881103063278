// The actor that speaks for a worker process. It serves all its coordinators at once, so none is ever without workers.
#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <list>

#include "actors/log.hpp"
#include "actors/worker/protocols.hpp"

namespace fxfarm::actors {
namespace {

using messages::Failed;
using messages::Message;
using transport::PeerId;

constexpr int coordinator_silence_ticks = 6;
/// How long a cancelled task may go on. Stages cannot be interrupted, and a restart takes far less than this.
constexpr int stuck_ticks = 5;
/// lld keeps about 60 KB of each link for good, so a worker makes way for a fresh one after this many.
constexpr int links_before_restart = 500;

class Worker : public NetworkActor::base {
 public:
  Worker(caf::actor_config& config, messages::WorkerStatus identity, RunnerActor runner, WorkerLinks links)
      : NetworkActor::base(config), status_(std::move(identity)), runner_(std::move(runner)), links_(std::move(links)) {
    for (const std::string& url : links_.urls) coordinators_.push_back({url});
  }

  behavior_type make_behavior() override {
    link_to(runner_);
    return {[this](transport::Received& received) { hear(received); },
            [this](const transport::Lost& lost) {
              if (Coordinator* coordinator = find(lost.peer)) lose(*coordinator, lost.cause);
            },
            [this](Tick) { tick(); }, [this](Drain) { drain(); }};
  }

  void on_exit() override {
    send_exit(runner_, caf::exit_reason::user_shutdown);
    runner_ = nullptr;
    links_.on_stopped();
  }

 private:
  struct Coordinator {
    std::string url;
    PeerId peer = 0;
    int silent_ticks = 0;
    /// As last told.
    std::int32_t free_slots = 0;
    /// As last logged; empty while connected.
    std::string trouble = "not tried yet";
  };
  struct Task {
    PeerId peer = 0;
    std::int64_t id = 0;
    Assignment assignment;
  };

  Coordinator* find(PeerId peer) {
    const auto found = std::ranges::find(coordinators_, peer, &Coordinator::peer);
    return found == coordinators_.end() ? nullptr : &*found;
  }

  void hear(transport::Received& received) {
    Coordinator* coordinator = find(received.peer);
    if (coordinator == nullptr) return;
    coordinator->silent_ticks = 0;
    if (received.message.is<Failed>()) {
      if (received.job == 0) return lose(*coordinator, received.message.as<Failed>().message);
      return cancel([&](const Task& task) { return task.peer == received.peer && task.id == received.job; });
    }
    if (!std::exchange(coordinator->trouble, "").empty()) {
      log(LogLevel::info, "connected", {{"url", coordinator->url}});
      links_.send(received.peer, 0, Message::of(messages::Hello{}));
    }
    if (received.message.is<messages::Welcome>()) {
      return compare_builds(*coordinator, received.message.as<messages::Welcome>().build);
    }
    if (received.message.is<messages::Heartbeat>() || received.message.is<messages::Draining>()) return;
    tasks_.push_back(
        {received.peer, received.job, {std::move(received.message), std::make_shared<std::atomic<bool>>()}});
    if (tasks_.size() == 1) run_next();
    announce_changes();
  }

  /// The connection stays, so that the coordinator's status shows this worker.
  void compare_builds(const Coordinator& coordinator, const std::string& build) const {
    if (build == status_.build) return;
    log(LogLevel::warning, "coordinator of another build gives no work",
        {{"url", coordinator.url}, {"its_build", build}, {"build", status_.build}});
  }

  void cancel(const auto& chosen) {
    for (const Task& task : tasks_) {
      if (chosen(task)) *task.assignment.cancelled = true;
    }
  }

  void lose(Coordinator& coordinator, const std::string& cause) {
    if (std::exchange(coordinator.trouble, cause) != cause) {
      log(LogLevel::warning, "no connection; trying each second", {{"url", coordinator.url}, {"cause", cause}});
    }
    const PeerId peer = std::exchange(coordinator.peer, 0);
    links_.hang_up(peer);
    cancel([&](const Task& task) { return task.peer == peer; });
  }

  void run_next() {
    Assignment& next = tasks_.front().assignment;
    cancelled_ticks_ = 0;
    if (next.message.is<messages::LinkTask>() && ++links_done_ == links_before_restart) drain();
    links_.on_task_begun(tasks_.front().peer, tasks_.front().id);
    request(runner_, caf::infinite, Assignment{std::move(next.message), next.cancelled})
        .then([this](Message& result) { finish(std::move(result)); },
              [this](const caf::error& error) {
                const Failed failure = failure_of(error);
                // Memory ran out, and a library may have been left in the middle of its work.
                if (failure.kind == ir::ErrorKind::unavailable) drain();
                finish(Message::of(failure));
              });
  }

  void finish(Message answer) {
    if (links_.on_task_ended()) drain();
    links_.send(tasks_.front().peer, tasks_.front().id, std::move(answer));
    tasks_.pop_front();
    if (!tasks_.empty()) run_next();
    announce_changes();
    if (status_.draining && tasks_.empty()) quit();
  }

  void tick() {
    for (Coordinator& coordinator : coordinators_) {
      if (coordinator.peer != 0 && ++coordinator.silent_ticks > coordinator_silence_ticks) {
        lose(coordinator, "it fell silent");
      }
      if (coordinator.peer == 0) {
        coordinator.peer = links_.dial(coordinator.url);
        coordinator.silent_ticks = 0;
      }
      announce(coordinator);
    }
    if (!tasks_.empty() && *tasks_.front().assignment.cancelled && ++cancelled_ticks_ > stuck_ticks) links_.on_stuck();
  }

  void drain() {
    status_.draining = true;
    for (Coordinator& coordinator : coordinators_) announce(coordinator);
    if (tasks_.empty()) quit();
  }

  std::int32_t free_slots_for(PeerId peer) const {
    return status_.draining || std::ranges::any_of(tasks_, [&](const Task& task) { return task.peer != peer; }) ? 0 : 1;
  }

  void announce(Coordinator& coordinator) {
    if (coordinator.peer == 0) return;
    status_.free_slots = coordinator.free_slots = free_slots_for(coordinator.peer);
    links_.send(coordinator.peer, 0, Message::of(status_));
  }

  void announce_changes() {
    for (Coordinator& coordinator : coordinators_) {
      if (coordinator.free_slots != free_slots_for(coordinator.peer)) announce(coordinator);
    }
  }

  messages::WorkerStatus status_;
  RunnerActor runner_;
  const WorkerLinks links_;
  std::vector<Coordinator> coordinators_;
  /// The first is running. There is at most one for each connection.
  std::list<Task> tasks_;
  int cancelled_ticks_ = 0;
  int links_done_ = 0;
};

}  // namespace

NetworkActor spawn_worker(caf::actor_system& system, messages::WorkerStatus identity, RunnerActor runner,
                          WorkerLinks links) {
  return system.spawn<Worker>(std::move(identity), std::move(runner), std::move(links));
}

}  // namespace fxfarm::actors
