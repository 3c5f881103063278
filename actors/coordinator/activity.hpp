// What a coordinator did lately, and what it has saved. It takes a fixed amount of memory, and a little a namespace.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <string>

#include "messages/farm.hpp"

namespace fxfarm::actors {

struct FinishedJob {
  std::string id;
  std::string name_space;
  /// "hit", "joined", "miss", "bypass" or "failed".
  std::string outcome;
  /// Empty if it failed.
  std::string key;
  /// What it compiled, and why it missed or failed. Both hold the client's text.
  std::string label;
  std::string reason;
  double seconds = 0;
  double seconds_saved = 0;
  std::chrono::system_clock::time_point ended = std::chrono::system_clock::now();
};

struct Minute {
  std::int64_t jobs = 0;
  /// Hits and joins.
  std::int64_t spared = 0;
  double seconds = 0;
  std::int64_t longest_queue = 0;
};

struct History {
  /// The last is the present one.
  std::deque<Minute> minutes{1};
  /// The newest first.
  std::deque<FinishedJob> jobs;
};

/// Safe to use from several threads.
class Activity {
 public:
  static constexpr std::size_t kept_minutes = 60;

  void record(FinishedJob job);
  /// Once a second.
  void tick(std::int64_t queued_tasks);
  History history() const;
  /// Since the start, for each namespace that has finished a job.
  std::map<std::string, messages::Savings> savings() const;

 private:
  mutable std::mutex mutex_;
  History history_;
  std::map<std::string, messages::Savings> savings_;
  std::int64_t ticks_ = 0;
};

}  // namespace fxfarm::actors
