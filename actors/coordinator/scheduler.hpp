// Decides which worker runs which task, and what follows when one is lost. It has no threads and no sockets.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <set>

#include "actors/coordinator/fair_queue.hpp"
#include "actors/coordinator/limits.hpp"
#include "actors/metrics.hpp"
#include "messages/client.hpp"
#include "messages/farm.hpp"
#include "transport/transport.hpp"

namespace fxfarm::actors {

/// Whose work a task is.
struct Owner {
  std::string job;
  std::string name_space;
  transport::PeerId client = 0;
};

struct TaskOrder {
  Owner owner;
  /// What a worker needs, to be given it.
  ir::Stage role = ir::Stage::pre_grad;
  std::vector<ir::PassIdentity> plugins;
  messages::Message message;
};

struct TaskOutcome {
  /// The task's result, or `Failed`.
  messages::Message message;
  /// "host:pid", if a worker answered.
  std::string worker;
};

class Scheduler {
 public:
  using Done = std::function<void(TaskOutcome)>;
  /// A task that has cost this many workers is taken to be the cause.
  static constexpr int max_attempts = 3;
  /// Missed heartbeats after which a worker is given up.
  static constexpr int worker_silence_ticks = 6;

  Scheduler(std::string build, const Limits& limits, transport::Send send, Metrics& metrics);

  /// Calls `done` once, unless the job is cancelled.
  void submit(TaskOrder order, Done done);
  void cancel(const std::string& job);

  void worker_spoke(transport::PeerId peer, messages::WorkerStatus status);
  void worker_answered(transport::PeerId peer, std::int64_t task, messages::Message answer);
  /// Harmless for a peer that is no worker.
  void worker_lost(const transport::Lost& lost);
  void tick();

  /// The identities of the named passes, each from the newest worker that has it.
  std::optional<std::vector<ir::PassIdentity>> find_plugins(const std::vector<std::string>& names) const;
  std::size_t workers_with(ir::Stage role) const;
  bool has_worker(transport::PeerId peer) const { return workers_.contains(peer); }
  std::size_t queued() const { return queued_; }
  void report(messages::Status& status) const;

 private:
  using TaskId = std::int64_t;
  struct Task {
    TaskOrder order;
    Done done;
    /// Zero while it is queued.
    transport::PeerId worker = 0;
    int attempts = 0;
    /// Spent on its present worker, or else since one that could run it was last heard.
    std::int64_t ticks = 0;
    std::chrono::steady_clock::time_point queued_at;
    /// As the last worker said that handed it back.
    std::optional<std::string> lack_of_memory;
  };
  struct Worker {
    messages::WorkerReport report;
    /// It stays set after a cancel, until the worker answers.
    TaskId task = 0;
    int silent_ticks = 0;
  };

  bool is_usable(const Worker& worker) const;
  bool can_run(const Worker& worker, const Task& task) const;
  void enqueue(TaskId id);
  void dequeue(TaskId id);
  void offer_work(transport::PeerId peer);
  void assign(TaskId id, transport::PeerId peer);
  void recall(transport::PeerId peer);
  void retry(TaskId id, std::string_view label, const std::string& cause);
  void fail(TaskId id, const messages::Failed& failure);
  Task remove(TaskId id);
  void age(TaskId id);

  const std::string build_;
  const Limits limits_;
  const transport::Send send_;
  Metrics& metrics_;
  std::map<transport::PeerId, Worker> workers_;
  /// No worker here can run any queued task.
  std::set<transport::PeerId> idle_;
  std::map<TaskId, Task> tasks_;
  std::set<std::pair<std::string, TaskId>> tasks_by_job_;
  FairQueue queue_;
  /// A task has waited in vain for these roles, and no worker has joined since. Later tasks fail without waiting.
  std::set<ir::Stage> unserved_;
  std::size_t queued_ = 0;
  TaskId last_task_ = 0;
};

}  // namespace fxfarm::actors
