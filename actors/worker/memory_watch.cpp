#include "actors/worker/memory_watch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace fxfarm::actors {
namespace {

using host::MemoryLimit;

constexpr std::int64_t mib = 1 << 20;
constexpr std::chrono::milliseconds look_every{20};
/// What a task may take between two looks, and while the worker says why it gives up. A small limit keeps an eighth.
constexpr std::int64_t reserve_bytes = 128 * mib;
constexpr std::int64_t parts_of_small_limit = 8;
/// An ordinary task stays below this. It is not to blame for a shortage, and giving it up would free little.
constexpr std::int64_t ordinary_bytes = 64 * mib;
/// Half of what the manual tells operators to give a worker.
constexpr std::int64_t most_kept_bytes = 250 * mib;

}  // namespace

std::string lack_of_memory(const host::HostLimits& host) {
  std::string taken = fmt::format("a worker ran out of memory when it held {} MiB", host.private_bytes() / mib);
  const std::vector<MemoryLimit> limits = host.memory_limits();
  const auto tightest = std::ranges::min_element(limits, {}, &MemoryLimit::free);
  if (tightest == limits.end()) return taken;
  return fmt::format("{}, of the {} MiB that {} allows", taken, tightest->bytes / mib, tightest->source);
}

MemoryWatch::MemoryWatch() : thread_([this](const std::stop_token& stop) { run(stop); }) {}

void MemoryWatch::begin(GiveUp give_up) {
  const std::scoped_lock lock(mutex_);
  give_up_ = std::move(give_up);
  changed_.notify_one();
}

bool MemoryWatch::end() {
  const std::scoped_lock lock(mutex_);
  give_up_ = nullptr;
  return std::exchange(has_grown_, false) && host_.private_bytes() > most_kept_bytes;
}

void MemoryWatch::run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return give_up_ != nullptr; }) && !stop.stop_requested()) {
    lock.unlock();
    std::this_thread::sleep_for(look_every);
    lock.lock();
    if (!give_up_ || host_.private_bytes() < ordinary_bytes) continue;
    has_grown_ = true;
    if (is_short()) give_up_(lack_of_memory(host_));
  }
}

bool MemoryWatch::is_short() const {
  return std::ranges::any_of(host_.memory_limits(), [](const MemoryLimit& limit) {
    return limit.free < std::min(reserve_bytes, limit.bytes / parts_of_small_limit);
  });
}

}  // namespace fxfarm::actors
