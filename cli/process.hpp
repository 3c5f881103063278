// What the long-running commands need of the operating system: signals, and worker processes that are kept alive.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/command.hpp"

namespace fxfarm::cli {

/// For one supervisor. More is taken for a mistake.
inline constexpr std::int64_t max_workers = 4096;

/// The build id of this program.
const std::string& own_build();
/// One for each core that this process may use, as far as its memory goes.
std::int64_t default_workers();
/// Raises a soft limit of `setrlimit` to the hard one.
void lift_limit(int resource);

enum class Event : unsigned char { nothing, terminate, stopped };

/// Call it before any thread starts, so that signals arrive only through `next_event`.
void take_over_signals();
/// Returns within a second, and at once when a child exits. `terminate` is SIGTERM or SIGINT.
Event next_event();
/// From any thread: makes `next_event` give `stopped`.
void post_stopped();

struct SlotSettings {
  std::vector<std::string> urls;
  std::string key_file;
  std::vector<std::string> roles;
  std::vector<std::string> plugins;
  std::string log_level = "info";
};

/// `--log-level`, which takes effect in this process as it is read.
Argument log_level_argument(SlotSettings& slot);

/// Runs `count` worker processes. They end with this process, however it ends.
class Supervisor {
 public:
  /// Plug-ins are tried in a child first, so that a bad one is an error here.
  Supervisor(const SlotSettings& settings, std::int64_t count);
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  /// Lets them finish their tasks for a while, and then kills them.
  ~Supervisor();

  /// Starts a new one for each that has exited, or stays frozen.
  void tend();

 private:
  struct Slot {
    pid_t pid = 0;
    std::chrono::steady_clock::time_point started;
    /// While a signal has stopped the process.
    std::optional<std::chrono::steady_clock::time_point> frozen_since;
  };
  void reap();

  std::vector<std::string> command_;
  std::vector<Slot> slots_;
};

}  // namespace fxfarm::cli
