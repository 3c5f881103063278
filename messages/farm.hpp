// The messages about the farm rather than compiles: greetings, back-pressure, workers' heartbeats and status.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ir/stage.hpp"

namespace fxfarm::messages {

/// Client: asks whether this coordinator takes jobs. The answer is `Welcome`, `Draining` or `Failed`.
struct Hello {
  FXFARM_FIELDS(Hello);
};

struct Welcome {
  std::string build;
  /// ZeroMQ drops a far larger message without a word, so clients check first.
  std::int64_t max_message_bytes = 0;
  FXFARM_FIELDS(Welcome, build, max_message_bytes);
};

/// Coordinator: this job is over without a verdict. Send its request again, as a new job, after a pause.
struct Retry {
  std::string reason;
  double after_seconds = 0;
  FXFARM_FIELDS(Retry, reason, after_seconds);
};

/// Coordinator: I am shutting down, so take this job elsewhere. Other open jobs go on.
struct Draining {
  FXFARM_FIELDS(Draining);
};

/// Worker: on connecting, once a second, and when it changes. The coordinator sends `Heartbeat` as often, or `Failed`.
struct WorkerStatus {
  std::string host;
  std::int64_t pid = 0;
  std::string build;
  std::vector<ir::Stage> roles;
  /// The passes of its plug-ins.
  std::vector<ir::PassIdentity> plugins;
  /// One, less the tasks that it holds for other coordinators; zero while it drains.
  std::int32_t free_slots = 0;
  bool draining = false;
  FXFARM_FIELDS(WorkerStatus, host, pid, build, roles, plugins, free_slots, draining);
};

struct StatusRequest {
  FXFARM_FIELDS(StatusRequest);
};

struct WorkerReport : WorkerStatus {
  /// The stage at which its running task began, if it has one.
  std::optional<ir::Stage> running;
  std::int64_t tasks_done = 0;
  FXFARM_FIELDS(WorkerReport, host, pid, build, roles, plugins, free_slots, draining, running, tasks_done);
};

/// What a trial of the cache's store has just found.
struct StoreStatus {
  /// Without credentials.
  std::string location;
  bool up = false;
  /// Why it is not.
  std::string failure;
  FXFARM_FIELDS(StoreStatus, location, up, failure);
};

/// The compiles that the cache has spared a namespace.
struct Savings {
  std::int64_t hits = 0;
  std::int64_t joined = 0;
  double seconds_saved = 0;
  FXFARM_FIELDS(Savings, hits, joined, seconds_saved);
};

/// Counts are this coordinator's, since it started.
struct Status {
  std::string build;
  std::int64_t pid = 0;
  std::int64_t uptime_seconds = 0;
  bool draining = false;
  std::vector<WorkerReport> workers;
  /// Connected, but given no work.
  std::vector<WorkerReport> workers_of_other_builds;
  /// Jobs that ended in a miss or a bypass.
  std::int64_t compiles = 0;
  std::int64_t hits = 0;
  std::int64_t joined = 0;
  std::int64_t failures = 0;
  std::int64_t open_jobs = 0;
  std::int64_t queued_tasks = 0;
  std::map<std::string, std::int64_t> counters;
  StoreStatus store;
  /// In all namespaces.
  double seconds_saved = 0;
  /// Those that the client may see.
  std::map<std::string, Savings> namespaces;
  FXFARM_FIELDS(Status, build, pid, uptime_seconds, draining, workers, workers_of_other_builds, compiles, hits, joined,
                failures, open_jobs, queued_tasks, counters, store, seconds_saved, namespaces);
};

/// Client: tells an embedded farm to finish its jobs and exit. The answer is `Draining`.
struct StopRequest {
  FXFARM_FIELDS(StopRequest);
};

}  // namespace fxfarm::messages
