// Threads for calls that block.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace fxfarm::cache {

class ThreadPool {
 public:
  explicit ThreadPool(std::size_t threads);
  ~ThreadPool() { drain(); }

  /// `work` must not throw.
  void submit(std::function<void()> work);
  /// Finishes what has been submitted. Later work is dropped.
  void drain();

 private:
  void serve();

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::function<void()>> queue_;
  bool draining_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace fxfarm::cache
