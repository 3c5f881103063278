// Notices that a task is about to exhaust the memory. The kernel would kill without saying why, and maybe not the
// worker.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "host/limits.hpp"

namespace fxfarm::actors {

/// For a task whose allocation has failed, or is about to: how much it took, and against which limit.
std::string lack_of_memory(const host::HostLimits& host);

class MemoryWatch {
 public:
  using GiveUp = std::function<void(const std::string& cause)>;

  MemoryWatch();

  /// For the time of a task. `give_up` is called on another thread.
  void begin(GiveUp give_up);
  /// Gives whether the task has left so much with the allocator that a fresh process should take over.
  bool end();

 private:
  void run(const std::stop_token& stop);
  bool is_short() const;

  const host::HostLimits host_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  GiveUp give_up_;
  bool has_grown_ = false;
  std::jthread thread_;
};

}  // namespace fxfarm::actors
