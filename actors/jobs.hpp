// Where the coordinator ends and compiling begins: what a job is given, and how one is started.
#pragma once

#include <caf/fwd.hpp>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "actors/metrics.hpp"
#include "actors/protocols.hpp"
#include "cache/settings.hpp"
#include "messages/cache_admin.hpp"
#include "messages/envelope.hpp"
#include "messages/farm.hpp"

namespace fxfarm::actors {

struct JobContext {
  /// For logs, and unique across coordinators.
  std::string id;
  ClientActor client;
  WorkersActor workers;
  /// From the client's key. The namespace holds only letters, digits, '-', '_' and '.'.
  std::string name_space;
  bool read_only = false;
  /// The plug-in passes that `farm_passes` names. Tasks go only to workers that have exactly these.
  std::vector<ir::PassIdentity> farm_passes;
  /// Set for a job whose holder may take longer than the cache's settings allow.
  std::optional<std::chrono::seconds> lease_deadline;
};

struct JobsSettings {
  /// Stands for the farm's code, built-in passes included.
  std::string build;
  cache::Settings cache;
  std::shared_ptr<Metrics> metrics;
};

/// What all jobs of a coordinator share. Destroying it stops the actors that it started for that.
class Jobs {
 public:
  virtual ~Jobs() = default;
  /// Called from any thread.
  virtual JobActor spawn(JobContext context) = 0;
  /// Called from any thread. It does not block: `reply` is called on another, with `CacheAnswer` or `Failed`.
  virtual void query(std::string name_space, bool read_only, messages::CacheQuery query,
                     std::function<void(messages::Message)> reply) = 0;
  /// The same for a `KeepPiece` or a `PieceId`.
  virtual void transfer(std::string name_space, bool read_only, messages::Message request,
                        std::function<void(messages::Message)> reply) = 0;
  /// Tries the store. It does not block either, and a mute store delays `reply` by two seconds at most.
  virtual void check_store(std::function<void(messages::StoreStatus)> reply) = 0;
};

/// Bad settings are a `usage` error. A store that is down is none.
std::unique_ptr<Jobs> start_jobs(caf::actor_system& system, const JobsSettings& settings);

}  // namespace fxfarm::actors
