// Calls to a store that never block their caller, and that stop waiting for a store that has gone mute.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "cache/entries/records.hpp"

namespace fxfarm::cache {

using Time = std::chrono::steady_clock::time_point;

/// The threads and the clock of whoever owns the cache.
class Executor {
 public:
  virtual ~Executor() = default;
  /// Runs `work` on another thread, and afterwards `then` on the owner's.
  virtual void run(std::function<void()> work, std::function<void()> then) = 0;
  /// Runs `then` on the owner's thread, after what is running there now.
  virtual void post(std::function<void()> then) = 0;
  virtual Time now() const = 0;
};

/// Work that outlives its caller keeps this alive.
struct OpenStore {
  std::unique_ptr<Store> store;
  std::string secret;

  /// Bad settings are a `usage` error. A store that is down is none.
  explicit OpenStore(const Settings& settings);
  std::string failure_text(std::string_view cause) const;
  Records records(std::string_view name_space) const { return {*store, secret, name_space}; }
};

/// For use on one thread.
class StoreCalls {
 public:
  /// What a mute store costs the jobs that meet it first. Later ones do not wait, until it answers again.
  static constexpr std::chrono::milliseconds patience{2000};

  using Failure = std::optional<std::string>;
  using Work = std::function<void(const Records&)>;
  /// After a failure the work may still be running, so what it writes to must be left alone.
  using Then = std::function<void(const Failure&)>;

  /// `on_failure` hears of every call that fails.
  StoreCalls(std::shared_ptr<const OpenStore> store, Executor& executor,
             std::function<void(const std::string&)> on_failure);

  /// `then` is called once, and never from inside this call.
  void call(const std::string& name_space, Work work, Then then = nullptr);
  /// For a failure that work has caught itself. Gives the text that users see.
  std::string note_failure(std::string_view cause) const;
  /// To be called several times a second unless `idle`.
  void tick();
  bool idle() const { return open_.empty(); }

 private:
  struct Call {
    Time deadline;
    Then then;
    /// Set once nobody waits, so that work which is still queued is skipped.
    std::shared_ptr<std::atomic<bool>> abandoned;
  };

  void finish(std::uint64_t id, const Failure& cause);
  void fall_silent(const std::string& cause);
  void probe();

  std::shared_ptr<const OpenStore> store_;
  Executor& executor_;
  std::function<void(const std::string&)> on_failure_;
  /// Oldest first.
  std::map<std::uint64_t, Call> open_;
  std::uint64_t last_id_ = 0;
  /// Why calls fail at once, while the store is mute.
  Failure silence_;
};

}  // namespace fxfarm::cache
