// A running coordinator: its sockets and its actors. Nothing of CAF shows here.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "actors/coordinator/activity.hpp"
#include "actors/coordinator/limits.hpp"
#include "cache/settings.hpp"
#include "messages/farm.hpp"

namespace fxfarm::actors {

struct CoordinatorSettings {
  std::string build;
  std::string listen;
  /// A second socket, without keys, for its own workers.
  std::string listen_locally;
  std::size_t local_workers = 0;
  /// Its `keys` guard `listen` too.
  cache::Settings cache;
  Limits limits;
  bool stoppable = false;
  /// Without keys, `listen` admits anyone, and not only this user.
  bool insecure = false;
};

struct Overview {
  messages::Status status;
  History history;
  std::map<std::string, std::int64_t> miss_reasons;
};

/// Safe to use from several threads.
class RunningCoordinator {
 public:
  /// `on_stopped` is called, from any thread, once it has drained.
  RunningCoordinator(const CoordinatorSettings& settings, std::function<void()> on_stopped);
  /// Drains first.
  ~RunningCoordinator();

  /// With the port that it got.
  const std::string& url() const;
  void drain();
  /// Without `store`, so it never waits for that. Throws an `unavailable` error if the coordinator has stopped or
  /// hangs.
  messages::Status status();
  messages::Status status_with_store();
  Overview overview();
  /// In Prometheus's text format.
  std::string metrics(bool with_namespaces);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace fxfarm::actors
