// Asks several servers for the same thing, so that a mute one delays the answer only a little.
#pragma once

#include <condition_variable>
#include <functional>
#include <future>
#include <list>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "cache/stores/failures.hpp"

namespace fxfarm::cache {

/// Safe from any thread. Losers run on by themselves and the destructor waits for them, so declare it after all that
/// attempts refer to.
template <class Result>
class Race {
 public:
  /// A server in the same region answers within this, so that mostly only one is asked.
  static constexpr std::chrono::milliseconds head_start{100};

  struct Attempt {
    /// Stands before the cause of its failure.
    std::string name;
    std::function<Result()> run;
  };

  /// Starts each once those before it have failed or had their head start, and gives the first result. If all fail,
  /// the error has every cause, and is `NoAnswer` if one of them was.
  Result first_of(const std::vector<Attempt>& attempts) {
    const auto state = std::make_shared<State>();
    const auto is_settled = [&] { return state->won || state->running == 0; };
    std::unique_lock lock(state->mutex);
    for (auto attempt = attempts.begin(); attempt != attempts.end() && !state->won; ++attempt) {
      ++state->running;
      keep(std::async(std::launch::async, [state, attempt = *attempt] { state->run(attempt); }));
      state->changed.wait_for(lock, head_start, is_settled);
    }
    state->changed.wait(lock, is_settled);
    if (state->won) return std::move(*state->result);
    std::string text;
    for (const std::string& cause : state->causes) text += (text.empty() ? "" : "; ") + cause;
    if (state->waited_in_vain) throw NoAnswer(text);
    throw ir::Error(state->kind, text);
  }

 private:
  struct State {
    std::mutex mutex;
    std::condition_variable changed;
    int running = 0;
    bool won = false;
    std::optional<Result> result;
    /// Sorted, since users are warned once for each text.
    std::set<std::string> causes;
    bool waited_in_vain = false;
    ir::ErrorKind kind = ir::ErrorKind::unavailable;

    void run(const Attempt& attempt) {
      std::unique_lock lock(mutex, std::defer_lock);
      try {
        Result own = attempt.run();
        lock.lock();
        if (!won) result.emplace(std::move(own));
        won = true;
      } catch (const std::exception& error) {
        lock.lock();
        causes.insert(attempt.name + ": " + error.what());
        waited_in_vain = waited_in_vain || dynamic_cast<const NoAnswer*>(&error) != nullptr;
        const auto* ours = dynamic_cast<const ir::Error*>(&error);
        if (ours != nullptr && ours->kind() == ir::ErrorKind::usage) kind = ours->kind();
      }
      --running;
      changed.notify_all();
    }
  };

  void keep(std::future<void> thread) {
    const std::scoped_lock lock(mutex_);
    threads_.remove_if([](auto& each) { return each.wait_for(std::chrono::seconds(0)) == std::future_status::ready; });
    threads_.push_back(std::move(thread));
  }

  std::mutex mutex_;
  std::list<std::future<void>> threads_;
};

}  // namespace fxfarm::cache
