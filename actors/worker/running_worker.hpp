// A running worker process: its sockets and its actors. Nothing of CAF shows here.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/stage.hpp"
#include "passes/registry.hpp"
#include "transport/credentials.hpp"

namespace fxfarm::actors {

struct WorkerSettings {
  std::string build;
  std::vector<std::string> urls;
  std::optional<transport::Credentials> credentials;
  std::vector<ir::Stage> roles;
};

/// It runs one task at a time, so a crash costs one task, and the blame is clear.
class RunningWorker {
 public:
  /// `on_stopped` is called, from any thread, once it has drained.
  RunningWorker(const WorkerSettings& settings, const passes::Registry& registry, std::function<void()> on_stopped);
  /// Finishes the tasks that it holds.
  ~RunningWorker();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace fxfarm::actors
