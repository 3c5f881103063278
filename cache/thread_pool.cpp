#include "cache/thread_pool.hpp"

namespace fxfarm::cache {

ThreadPool::ThreadPool(std::size_t threads) {
  while (threads_.size() < threads) threads_.emplace_back([this] { serve(); });
}

void ThreadPool::submit(std::function<void()> work) {
  {
    const std::scoped_lock lock(mutex_);
    if (draining_) return;
    queue_.push_back(std::move(work));
  }
  wake_.notify_one();
}

void ThreadPool::drain() {
  {
    const std::scoped_lock lock(mutex_);
    draining_ = true;
  }
  wake_.notify_all();
  threads_.clear();
}

void ThreadPool::serve() {
  for (;;) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return draining_ || !queue_.empty(); });
    if (queue_.empty()) return;
    const std::function<void()> work = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    work();
  }
}

}  // namespace fxfarm::cache
