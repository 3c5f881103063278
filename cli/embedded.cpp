// The embedded farm: a private coordinator in the background, which clients start on demand.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "actors/coordinator/running_coordinator.hpp"
#include "actors/log.hpp"
#include "cli/cache_flags.hpp"
#include "cli/command.hpp"
#include "cli/limit_flags.hpp"
#include "cli/process.hpp"
#include "ir/error.hpp"
#include "transport/embedded.hpp"

namespace fxfarm::cli {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

/// Each takes about 60 MB, and kernel batches gain little from more.
constexpr std::int64_t max_default_workers = 8;
/// For a farm that another process is starting, or one that is on its way out.
constexpr std::chrono::seconds launch_patience{30};
constexpr std::chrono::milliseconds launch_poll{2};
/// Its own workers come back by themselves, and no other farm stands behind it.
constexpr std::int64_t worker_wait_seconds = 60;
constexpr std::int64_t max_idle_seconds = 1'000'000'000;
constexpr std::uintmax_t max_log_bytes = std::uintmax_t{4} << 20;

struct Settings {
  actors::CoordinatorSettings coordinator{.limits = {.worker_wait_seconds = worker_wait_seconds}};
  CacheFlags cache;
  SlotSettings slot;
  std::string home;
  std::string socket;
  std::int64_t workers = std::min(default_workers(), max_default_workers);
  std::int64_t idle_seconds = 600;
};

/// Whether `path` still names the file that is open as `descriptor`.
bool still_names(const std::string& path, int descriptor) {
  struct stat named{};
  struct stat held{};
  return stat(path.c_str(), &named) == 0 && fstat(descriptor, &held) == 0 && named.st_ino == held.st_ino &&
         named.st_dev == held.st_dev;
}

/// Keeps the lock for the life of the process. Without it a second farm would take the socket over: ZeroMQ allows that.
bool try_lock(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (descriptor < 0)
    throw ir::Error(ir::ErrorKind::unavailable, fmt::format("cannot open {}: {}", path, std::strerror(errno)));
  if (flock(descriptor, LOCK_EX | LOCK_NB) == 0 && still_names(path, descriptor)) return true;
  close(descriptor);
  return false;
}

void log_to_home(const fs::path& home) {
  const fs::path file = home / "farm.log";
  std::error_code ignored;
  if (fs::file_size(file, ignored) > max_log_bytes) fs::rename(file, home / "farm.log.old", ignored);
  int descriptor = open(file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (descriptor < 0) descriptor = open("/dev/null", O_WRONLY | O_CLOEXEC);
  dup2(descriptor, STDERR_FILENO);
  close(descriptor);
}

class IdleClock {
 public:
  std::chrono::seconds idle_for(const messages::Status& status) {
    const std::int64_t total = status.counters.at("requests");
    if (status.open_jobs > 0 || total != requests_) active_ = Clock::now();
    requests_ = total;
    return std::chrono::duration_cast<std::chrono::seconds>(Clock::now() - active_);
  }

 private:
  std::int64_t requests_ = 0;
  Clock::time_point active_ = Clock::now();
};

bool is_needed(const Settings& settings, int home, IdleClock& clock, actors::RunningCoordinator& coordinator) {
  const bool home_deleted = home >= 0 && !still_names(settings.home, home);
  if (home_deleted || !fs::exists(settings.socket)) return false;
  try {
    return clock.idle_for(coordinator.status()).count() < settings.idle_seconds;
  } catch (const ir::Error&) {
    return false;  // It has been told to stop.
  }
}

void serve_until_unneeded(Settings settings) {
  take_over_signals();
  const int home = open(settings.home.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC);
  settings.coordinator.build = own_build();
  settings.coordinator.listen = "ipc://" + settings.socket;
  settings.coordinator.local_workers = static_cast<std::size_t>(settings.workers);
  settings.coordinator.cache = settings.cache.settings(settings.home, {});
  settings.coordinator.stoppable = true;
  settings.slot.urls = {settings.coordinator.listen};
  Supervisor supervisor(settings.slot, settings.workers);
  actors::RunningCoordinator coordinator(settings.coordinator, post_stopped);
  log_to_home(settings.home);
  actors::log(actors::LogLevel::info, "listening", {{"url", coordinator.url()}, {"build", own_build()}});

  IdleClock clock;
  for (Event event = Event::nothing; event != Event::stopped; event = next_event()) {
    supervisor.tend();
    if (event == Event::terminate || !is_needed(settings, home, clock, coordinator)) coordinator.drain();
  }
}

/// They were meant for the first client, and the farm serves others too.
void lift_soft_limits() {
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA, RLIMIT_CPU, RLIMIT_FSIZE, RLIMIT_NPROC, RLIMIT_NOFILE}) {
    lift_limit(resource);
  }
}

int launch(const Settings& settings) {
  // It must not keep the client's files, pipes or directory in use.
  closefrom(STDERR_FILENO + 1);
  fs::current_path("/");
  lift_soft_limits();
  const std::string lock = transport::lock_of(settings.socket);
  pid_t farm = 0;
  for (const auto deadline = Clock::now() + launch_patience; !transport::is_listening(settings.socket);) {
    if (Clock::now() > deadline) throw ir::Error(ir::ErrorKind::unavailable, "nothing listens on " + settings.socket);
    if (farm != 0 && waitpid(farm, nullptr, WNOHANG) != 0) return EXIT_FAILURE;
    const bool launches = farm == 0 && try_lock(lock);
    if (launches) farm = fork();
    if (launches && farm == 0) {
      serve_until_unneeded(settings);
      unlink(settings.socket.c_str());
      unlink(lock.c_str());
      break;
    }
    std::this_thread::sleep_for(launch_poll);
  }
  return EXIT_SUCCESS;
}

}  // namespace

Command embedded_command() {
  const auto settings = std::make_shared<Settings>();
  Command command{
      .name = "embedded",
      .arguments = {{"--home", &settings->home, "Holds the store and the log", "", true},
                    {"--socket", &settings->socket, "Where it listens", "", true},
                    {"--plugin", &settings->slot.plugins, "A library of passes"},
                    Argument{"--workers", &settings->workers, "Worker processes", "FXFARM_EMBEDDED_WORKERS"}.checked_by(
                        between(1, max_workers)),
                    Argument{"--idle-seconds", &settings->idle_seconds, "It exits after this long",
                             "FXFARM_IDLE_SECONDS"}
                        .checked_by(between(1, max_idle_seconds)),
                    log_level_argument(settings->slot)},
      .run = [settings] { return launch(*settings); }};
  settings->cache.add_to(command);
  add_limits(command, settings->coordinator.limits);
  return command;
}

}  // namespace fxfarm::cli
