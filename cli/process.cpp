#include "cli/process.hpp"

#include <fmt/format.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "actors/log.hpp"
#include "host/identity.hpp"
#include "host/limits.hpp"
#include "ir/error.hpp"
#include "ir/words.hpp"

namespace fxfarm::cli {
namespace {

using actors::LogLevel;
using Clock = std::chrono::steady_clock;

/// Still this build, even after an upgrade has replaced the file.
constexpr const char* own_program = "/proc/self/exe";
/// A worker that cannot start is tried no more often than this.
constexpr std::chrono::milliseconds restart_interval{500};
constexpr std::chrono::seconds drain_time{25};
/// Its task has gone to another worker by then, or is about to.
constexpr std::chrono::seconds longest_freeze{5};
/// Enough for all but the largest graphs: docs/performance.md has the figures.
constexpr std::int64_t bytes_a_worker = std::int64_t{500} << 20;
/// The usual size. It would otherwise follow `ulimit -s`, and be only 2 MiB where that is unlimited.
constexpr std::size_t thread_stack_bytes = std::size_t{8} << 20;

void choose_log_level(const std::string& name) {
  const auto level = ir::enum_typed<LogLevel>(name);
  if (!level) throw ir::Error(ir::ErrorKind::usage, fmt::format("{:?} is not debug, info, warning or error", name));
  actors::set_log_level(*level);
}

sigset_t watched_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, SIGCHLD, SIGUSR1}) sigaddset(&signals, signal);
  return signals;
}

/// Gives zero on failure.
pid_t spawn(std::vector<std::string> command) {
  std::vector<char*> argv;
  for (std::string& word : command) argv.push_back(word.data());
  argv.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  pid_t pid = 0;
  const int error = posix_spawn(&pid, own_program, &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) actors::log(LogLevel::error, "cannot start a worker process", {{"cause", std::strerror(error)}});
  return error == 0 ? pid : 0;
}

std::vector<std::string> command_for(const SlotSettings& settings) {
  std::vector<std::string> command{"fxfarm",          "slot", "--parent", std::to_string(getpid()), "--log-level",
                                   settings.log_level};
  for (const std::string& url : settings.urls) command.insert(command.end(), {"--connect", url});
  for (const std::string& role : settings.roles) command.insert(command.end(), {"--roles", role});
  for (const std::string& plugin : settings.plugins) command.insert(command.end(), {"--plugin", plugin});
  if (!settings.key_file.empty()) command.insert(command.end(), {"--key-file", settings.key_file});
  return command;
}

void try_plugins(std::vector<std::string> command) {
  command.emplace_back("--check");
  const pid_t pid = spawn(std::move(command));
  int status = 0;
  if (pid == 0 || waitpid(pid, &status, 0) != pid || status != 0) {
    throw ir::Error(ir::ErrorKind::usage, "a plug-in cannot be loaded");
  }
}

}  // namespace

const std::string& own_build() {
  static const std::string build = host::build_of(own_program);
  return build;
}

std::int64_t default_workers() {
  static const std::int64_t workers = [] {
    const host::HostLimits host;
    return std::clamp<std::int64_t>(host.memory_bytes() / bytes_a_worker, 1, host.cores());
  }();
  return workers;
}

void lift_limit(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(resource, &limit);
}

Argument log_level_argument(SlotSettings& slot) {
  return Argument{"--log-level", &slot.log_level, "debug, info, warning or error", "FXFARM_LOG_LEVEL"}.checked_by(
      choose_log_level);
}

void take_over_signals() {
  const sigset_t signals = watched_signals();
  sigprocmask(SIG_SETMASK, &signals, nullptr);
  std::signal(SIGCHLD, SIG_DFL);  // Whoever started this process may have ignored it.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // Under `ulimit -f`, a large write then fails as on a full disk.
  // A coordinator needs a descriptor for each peer, and the usual soft limit is 1,024.
  lift_limit(RLIMIT_NOFILE);
  pthread_attr_t threads;
  pthread_attr_init(&threads);
  pthread_attr_setstacksize(&threads, thread_stack_bytes);
  pthread_setattr_default_np(&threads);
  pthread_attr_destroy(&threads);
}

Event next_event() {
  const sigset_t signals = watched_signals();
  const timespec pause{0, std::chrono::nanoseconds(restart_interval).count()};
  const int signal = sigtimedwait(&signals, nullptr, &pause);
  if (signal == SIGTERM || signal == SIGINT) return Event::terminate;
  return signal == SIGUSR1 ? Event::stopped : Event::nothing;
}

void post_stopped() { kill(getpid(), SIGUSR1); }

Supervisor::Supervisor(const SlotSettings& settings, std::int64_t count) : command_(command_for(settings)) {
  if (!settings.plugins.empty()) try_plugins(command_);
  slots_.resize(static_cast<std::size_t>(count));
}

Supervisor::~Supervisor() {
  const auto signal_all = [this](int signal) {
    for (const Slot& slot : slots_) {
      if (slot.pid != 0) kill(slot.pid, signal);
    }
  };
  signal_all(SIGTERM);
  const auto deadline = Clock::now() + drain_time;
  for (reap(); std::ranges::any_of(slots_, &Slot::pid); reap()) {
    if (next_event() == Event::terminate || Clock::now() > deadline) signal_all(SIGKILL);
  }
}

void Supervisor::tend() {
  reap();
  for (Slot& slot : slots_) {
    if (slot.pid == 0 && Clock::now() >= slot.started + restart_interval) slot = {spawn(command_), Clock::now()};
  }
}

void Supervisor::reap() {
  for (Slot& slot : slots_) {
    if (slot.pid == 0) continue;
    int status = 0;
    if (waitpid(slot.pid, &status, WNOHANG | WUNTRACED | WCONTINUED) != slot.pid) {
      if (slot.frozen_since && Clock::now() > *slot.frozen_since + longest_freeze) kill(slot.pid, SIGKILL);
      continue;
    }
    slot.frozen_since = WIFSTOPPED(status) ? std::optional(Clock::now()) : std::nullopt;
    if (WIFSTOPPED(status) || WIFCONTINUED(status)) continue;
    if (status != 0) {
      const std::string cause =
          WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : fmt::format("exit code {}", WEXITSTATUS(status));
      actors::log(LogLevel::error, "worker process died", {{"worker_pid", std::to_string(slot.pid)}, {"cause", cause}});
    }
    slot.pid = 0;
  }
}

}  // namespace fxfarm::cli
