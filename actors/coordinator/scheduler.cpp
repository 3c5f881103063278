#include "actors/coordinator/scheduler.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "actors/log.hpp"

namespace fxfarm::actors {
namespace {

using messages::Failed;
using messages::Message;
using transport::PeerId;

/// A worker that has missed this many heartbeats gets no task, so that a frozen machine costs a task one attempt.
constexpr int suspect_ticks = 3;

Failed no_worker(const TaskOrder& order) {
  return {ir::ErrorKind::unavailable,
          fmt::format("the farm has no worker of its build with the role '{}'{}", ir::name_of(order.role),
                      order.plugins.empty() ? "" : " and the job's plug-ins")};
}

/// A worker that lacks the memory for a task hands it back, and exits.
std::optional<std::string> lack_of_memory_in(const Message& answer) {
  if (!answer.is<Failed>()) return std::nullopt;
  Failed failed = answer.as<Failed>();
  return failed.kind == ir::ErrorKind::unavailable ? std::optional(std::move(failed.message)) : std::nullopt;
}

std::string name_of(const messages::WorkerStatus& status) { return fmt::format("{}:{}", status.host, status.pid); }

template <class T>
bool contains(const std::vector<T>& items, const T& item) {
  return std::ranges::find(items, item) != items.end();
}

template <class Map>
auto keys_of(const Map& map) {
  std::vector<typename Map::key_type> keys;
  for (const auto& pair : map) keys.push_back(pair.first);
  return keys;
}

}  // namespace

Scheduler::Scheduler(std::string build, const Limits& limits, transport::Send send, Metrics& metrics)
    : build_(std::move(build)), limits_(limits), send_(std::move(send)), metrics_(metrics) {
  for (const char* name : {"tasks", "tasks_cancelled"}) metrics_.count(name, {}, 0);
  for (const char* cause : {"worker_lost", "stuck", "memory"}) metrics_.count("retries", {"cause", cause}, 0);
}

void Scheduler::submit(TaskOrder order, Done done) {
  if (unserved_.contains(order.role)) return done({Message::of(no_worker(order))});
  const TaskId id = ++last_task_;
  tasks_by_job_.emplace(order.owner.job, id);
  tasks_.emplace(id, Task{std::move(order), std::move(done)});
  enqueue(id);
}

void Scheduler::cancel(const std::string& job) {
  for (auto next = tasks_by_job_.lower_bound({job, 0}); next != tasks_by_job_.end() && next->first == job;) {
    const TaskId id = (next++)->second;
    const PeerId worker = tasks_.at(id).worker;
    worker != 0 ? recall(worker) : dequeue(id);
    remove(id);
    metrics_.count("tasks_cancelled");
  }
}

void Scheduler::worker_spoke(PeerId peer, messages::WorkerStatus status) {
  const auto [place, joined] = workers_.try_emplace(peer);
  if (joined) send_(peer, 0, Message::of(messages::Heartbeat{}));
  if (joined && status.build == build_) log(LogLevel::info, "worker joined", {{"worker", name_of(status)}});
  if (joined && status.build != build_) {
    log(LogLevel::warning, "worker of another build gets no work",
        {{"worker", name_of(status)}, {"its_build", status.build}, {"build", build_}});
  }
  Worker& worker = place->second;
  worker.silent_ticks = 0;
  messages::WorkerStatus& known = worker.report;
  if (idle_.contains(peer) && known == status) return;
  known = std::move(status);
  if (is_usable(worker)) std::erase_if(unserved_, [&](ir::Stage role) { return contains(known.roles, role); });
  offer_work(peer);
}

void Scheduler::worker_answered(PeerId peer, TaskId task, Message answer) {
  const auto found = workers_.find(peer);
  if (found == workers_.end() || task == 0 || found->second.task != task) return;
  Worker& worker = found->second;
  std::optional<std::string> lack_of_memory = lack_of_memory_in(answer);
  if (lack_of_memory) worker.report.draining = true;
  worker.task = 0;
  worker.silent_ticks = 0;
  worker.report.running.reset();
  // Otherwise it was cancelled, or has gone to another worker.
  if (const auto open = tasks_.find(task); open != tasks_.end() && open->second.worker == peer) {
    if (lack_of_memory) {
      open->second.lack_of_memory = lack_of_memory;
      return retry(task, "memory", *lack_of_memory);
    }
    ++worker.report.tasks_done;
    metrics_.count("tasks");
    remove(task).done({std::move(answer), name_of(worker.report)});
  }
  offer_work(peer);
}

void Scheduler::worker_lost(const transport::Lost& lost) {
  const auto& [peer, kind, cause, undelivered] = lost;
  const auto worker = workers_.extract(peer);
  if (!worker) return;
  idle_.erase(peer);
  const messages::WorkerStatus& status = worker.mapped().report;
  log(status.draining ? LogLevel::info : LogLevel::warning, "worker left",
      {{"worker", name_of(status)}, {"cause", cause}});
  const auto open = tasks_.find(worker.mapped().task);
  if (open == tasks_.end() || open->second.worker != peer) return;
  if (status.draining || undelivered == open->first) --open->second.attempts;  // It never got the task.
  // Its neighbours may be dying with it, and would use up the task's attempts. Their next heartbeat clears them.
  std::erase_if(idle_, [&](PeerId other) { return workers_.at(other).report.host == status.host; });
  const TaskId id = open->first;
  retry(id, "worker_lost", fmt::format("worker {} was lost ({})", name_of(status), cause));
  // If no other worker is left, the wait for one began when this one fell silent.
  if (tasks_.contains(id) && tasks_.at(id).worker == 0) tasks_.at(id).ticks = worker.mapped().silent_ticks;
}

void Scheduler::tick() {
  for (auto& [peer, worker] : workers_) {
    if (++worker.silent_ticks >= suspect_ticks) idle_.erase(peer);
    send_(peer, 0, Message::of(messages::Heartbeat{}));
  }
  for (const PeerId peer : keys_of(workers_)) {
    if (workers_.at(peer).silent_ticks <= worker_silence_ticks) continue;
    if (workers_.at(peer).task != 0) recall(peer);  // It may thaw, and must not go on with what nobody would take.
    worker_lost({.peer = peer, .cause = "it fell silent"});
  }
  for (const TaskId id : keys_of(tasks_)) age(id);
}

void Scheduler::age(TaskId id) {
  Task& task = tasks_.at(id);
  ++task.ticks;
  if (task.worker != 0) {
    if (task.ticks <= limits_.task_seconds) return;
    recall(task.worker);
    return retry(id, "stuck", fmt::format("it ran for more than {} s (--max-task-seconds)", limits_.task_seconds));
  }
  const auto able = std::ranges::find_if(workers_, [&](const auto& worker) { return can_run(worker.second, task); });
  if (able != workers_.end()) task.ticks = able->second.silent_ticks;
  if (able != workers_.end() || task.ticks <= limits_.worker_wait_seconds) return;
  dequeue(id);
  if (task.order.plugins.empty()) unserved_.insert(task.order.role);
  fail(id, no_worker(task.order));
}

std::optional<std::vector<ir::PassIdentity>> Scheduler::find_plugins(const std::vector<std::string>& names) const {
  std::vector<ir::PassIdentity> found;
  for (const std::string& name : std::set(names.begin(), names.end())) {
    const auto has_it = [&](const auto& worker) {
      const auto& plugins = worker.second.report.plugins;
      return is_usable(worker.second) && std::ranges::count(plugins, name, &ir::PassIdentity::name) > 0;
    };
    const auto newest = std::find_if(workers_.rbegin(), workers_.rend(), has_it);
    if (newest == workers_.rend()) return std::nullopt;
    for (const ir::PassIdentity& pass : newest->second.report.plugins) {
      if (pass.name == name) found.push_back(pass);
    }
  }
  return found;
}

std::size_t Scheduler::workers_with(ir::Stage role) const {
  return std::ranges::count_if(workers_, [&](const auto& worker) {
    return is_usable(worker.second) && contains(worker.second.report.roles, role);
  });
}

void Scheduler::report(messages::Status& status) const {
  status.queued_tasks = static_cast<std::int64_t>(queued_);
  for (const auto& [peer, worker] : workers_) {
    (worker.report.build == build_ ? status.workers : status.workers_of_other_builds).push_back(worker.report);
  }
}

bool Scheduler::is_usable(const Worker& worker) const {
  return worker.report.build == build_ && !worker.report.draining;
}

bool Scheduler::can_run(const Worker& worker, const Task& task) const {
  const messages::WorkerStatus& status = worker.report;
  return is_usable(worker) && contains(status.roles, task.order.role) &&
         std::ranges::all_of(task.order.plugins, [&](const auto& pass) { return contains(status.plugins, pass); });
}

void Scheduler::enqueue(TaskId id) {
  Task& task = tasks_.at(id);
  task.worker = 0;
  task.ticks = 0;
  task.queued_at = std::chrono::steady_clock::now();
  const auto idle = std::ranges::find_if(idle_, [&](PeerId peer) { return can_run(workers_.at(peer), task); });
  if (idle != idle_.end()) return assign(id, *idle);
  queue_.push(task.order.owner.name_space, task.order.owner.client, id);
  ++queued_;
}

void Scheduler::dequeue(TaskId id) {
  const Owner& owner = tasks_.at(id).order.owner;
  queue_.erase(owner.name_space, owner.client, id);
  --queued_;
}

void Scheduler::offer_work(PeerId peer) {
  const Worker& worker = workers_.at(peer);
  idle_.erase(peer);
  if (worker.task != 0 || worker.report.free_slots <= 0 || !is_usable(worker)) return;
  if (const auto id = queue_.take([&](TaskId queued) { return can_run(worker, tasks_.at(queued)); })) {
    --queued_;
    assign(*id, peer);
  } else {
    idle_.insert(peer);
  }
}

void Scheduler::assign(TaskId id, PeerId peer) {
  Task& task = tasks_.at(id);
  Worker& worker = workers_.at(peer);
  idle_.erase(peer);
  worker.task = id;
  worker.report.running = task.order.role;
  task.worker = peer;
  task.ticks = 0;
  ++task.attempts;
  const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - task.queued_at;
  metrics_.observe("queue_seconds", {}, waited.count());
  log(LogLevel::debug, "task given",
      {{"job", task.order.owner.job}, {"stage", ir::name_of(task.order.role)}, {"worker", name_of(worker.report)}});
  send_(peer, id, task.order.message);
}

void Scheduler::recall(PeerId peer) {
  send_(peer, workers_.at(peer).task, Message::of(Failed{ir::ErrorKind::cancelled, "nobody waits for this task"}));
}

void Scheduler::retry(TaskId id, std::string_view label, const std::string& cause) {
  const Task& task = tasks_.at(id);
  if (task.attempts >= max_attempts && task.lack_of_memory) {
    return fail(id, {ir::ErrorKind::limit, fmt::format("this graph needs more memory than the farm's workers have: {}",
                                                       *task.lack_of_memory)});
  }
  if (task.attempts >= max_attempts) {
    return fail(id,
                {ir::ErrorKind::internal,
                 fmt::format("this graph crashed or hung {} workers, in a task that began at the {} stage; the last "
                             "time, {}",
                             max_attempts, ir::name_of(task.order.role), cause)});
  }
  log(LogLevel::warning, "task is tried again", {{"job", task.order.owner.job}, {"cause", cause}});
  metrics_.count("retries", {"cause", label});
  enqueue(id);
}

void Scheduler::fail(TaskId id, const Failed& failure) { remove(id).done({Message::of(failure)}); }

Scheduler::Task Scheduler::remove(TaskId id) {
  Task task = std::move(tasks_.extract(id).mapped());
  tasks_by_job_.erase({task.order.owner.job, id});
  return task;
}

}  // namespace fxfarm::actors
