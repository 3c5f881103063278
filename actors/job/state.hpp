// What the parts of one job share.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "actors/job/ports.hpp"

namespace fxfarm::actors {

struct JobState {
  JobPorts& ports;
  /// Without its program, which `Stages` holds.
  messages::CompileRequest request;
  cache::Compiler compiler;
  cache::Asker asker;
  /// Filled in as the job goes.
  messages::Compiled reply;
  std::optional<std::string> store_failure;

  bool may_read() const { return request.options.cache != ir::CacheMode::off && !store_failure; }
  bool may_write() const { return may_read() && !asker.read_only; }

  void note_store_failure(const std::optional<std::string>& failure) {
    if (!store_failure) store_failure = failure;
  }
};

/// Tells the client what the job waits for, and books its own lifetime to an item of the reply's `seconds`.
class Waiting {
 public:
  Waiting(JobState& job, std::string_view item, std::string what) : seconds_(job.reply.seconds[std::string(item)]) {
    job.ports.tell(messages::Heartbeat{std::move(what)});
  }
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting() { seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  double& seconds_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace fxfarm::actors
