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
  cache::JobAccess access;
  /// Filled in as the job goes.
  messages::Compiled reply;
  std::optional<std::string> store_failure;
  std::chrono::steady_clock::time_point started = std::chrono::steady_clock::now();

  double elapsed() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count(); }
  void book(messages::Span span) {
    reply.seconds[span.name] += span.seconds;
    reply.timeline.push_back(std::move(span));
  }

  /// What the client and the workers have spent on the job so far.
  double seconds_of_work() const {
    double seconds = 0;
    for (const auto& [name, spent] : reply.seconds) seconds += name == "cache" ? 0 : spent;
    return seconds;
  }

  bool may_read() const { return request.options.cache != ir::CacheMode::off && !store_failure; }
  bool may_write() const { return may_read() && !access.read_only; }

  void note_store_failure(const std::optional<std::string>& failure) {
    if (!store_failure) store_failure = failure;
  }
};

/// Tells the client what the job waits for, and books its own lifetime in the reply.
class Waiting {
 public:
  Waiting(JobState& job, std::string_view name, std::string where, std::string what)
      : job_(job), span_{std::string(name), std::move(where), job.elapsed()} {
    job.ports.tell(messages::Heartbeat{std::move(what)});
  }
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting() {
    span_.seconds = job_.elapsed() - span_.start;
    job_.book(std::move(span_));
  }

  /// Which worker it was is known only from the answer.
  void was_for(std::string where) { span_.where = std::move(where); }

 private:
  JobState& job_;
  messages::Span span_;
};

}  // namespace fxfarm::actors
