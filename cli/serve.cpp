// `fxfarm serve`: a coordinator, with workers of its own if wanted.
#include <fmt/format.h>
#include <unistd.h>

#include <cstring>

#include "actors/coordinator/node.hpp"
#include "actors/log.hpp"
#include "cli/cache_flags.hpp"
#include "cli/command.hpp"
#include "cli/http.hpp"
#include "cli/process.hpp"
#include "messages/embedded.hpp"
#include "messages/transport.hpp"

namespace fxfarm::cli {
namespace {

namespace fs = std::filesystem;

/// Keeps sizes in bytes and times in nanoseconds far from overflow.
constexpr std::int64_t max_limit = 1'000'000'000;

struct Settings {
  actors::CoordinatorSettings node{.listen = "tcp://127.0.0.1:7450"};
  CacheFlags cache;
  SlotSettings slot;
  std::int64_t workers = usable_cores();
  std::string home;
  std::string keys;
  std::string http;
  bool insecure = false;
};

/// A directory that only this user can enter, for as long as the object lives.
class PrivateDirectory {
 public:
  PrivateDirectory() : path_((messages::socket_directory() / "serve-XXXXXX").string()) {
    if (mkdtemp(path_.data()) != nullptr) return;
    throw ir::Error(ir::ErrorKind::unavailable, fmt::format("cannot make {}: {}", path_, std::strerror(errno)));
  }
  PrivateDirectory(const PrivateDirectory&) = delete;
  PrivateDirectory& operator=(const PrivateDirectory&) = delete;
  ~PrivateDirectory() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

std::vector<Argument> limit_arguments(actors::Limits& limits) {
  return {
      {"--max-message-mib", &limits.message_mib, "The largest message from a client", "FXFARM_MAX_MESSAGE_MIB"},
      {"--max-nodes", &limits.nodes, "Nodes in one graph", "FXFARM_MAX_NODES"},
      {"--max-nesting", &limits.nesting, "Levels of nested regions", "FXFARM_MAX_NESTING"},
      {"--max-constant-mib", &limits.constant_mib, "All constants of one graph", "FXFARM_MAX_CONSTANT_MIB"},
      {"--max-compile-seconds", &limits.compile_seconds, "One job, waiting included", "FXFARM_MAX_COMPILE_SECONDS"},
      {"--max-task-seconds", &limits.task_seconds, "One task, before it counts as stuck", "FXFARM_MAX_TASK_SECONDS"},
      {"--max-jobs", &limits.jobs, "Open jobs; more are told to come again", "FXFARM_MAX_JOBS"},
      {"--max-client-jobs", &limits.jobs_a_client, "The same for one client", "FXFARM_MAX_CLIENT_JOBS"},
      {"--worker-wait-seconds", &limits.worker_wait_seconds, "How long a task waits while no worker could run it",
       "FXFARM_WORKER_WAIT_SECONDS"},
      {"--drain-seconds", &limits.drain_seconds, "How long open jobs get after SIGTERM", "FXFARM_DRAIN_SECONDS"},
  };
}

void check(Settings& settings) {
  choose_log_level(settings.slot.log_level);
  const std::string& url = settings.node.listen;
  messages::check_url(url);
  if (!messages::is_local_url(url) && settings.keys.empty() && !settings.insecure) {
    throw ir::Error(
        ir::ErrorKind::usage,
        fmt::format("{} is open to other machines, and whoever can join a farm can run code on its clients. "
                    "Give --keys DIR (see `fxfarm keygen`), or --insecure",
                    url));
  }
  // ZeroMQ would take the path over without a word.
  if (url.starts_with("ipc://") && messages::is_listening(url.substr(std::strlen("ipc://")))) {
    throw ir::Error(ir::ErrorKind::unavailable, fmt::format("cannot listen on {}: it is in use", url));
  }
  for (const Argument& limit : limit_arguments(settings.node.limits)) {
    const std::int64_t value = *std::get<std::int64_t*>(limit.destination);
    if (value >= 1 && value <= max_limit) continue;
    throw ir::Error(ir::ErrorKind::usage, fmt::format("{} must be from 1 to {}", limit.name, max_limit));
  }
}

int serve(Settings settings) {
  check(settings);
  take_over_signals();
  std::optional<PrivateDirectory> sockets;
  if (settings.workers > 0) settings.node.listen_locally = "ipc://" + sockets.emplace().path() + "/workers";
  settings.slot.urls = {settings.node.listen_locally};
  if (settings.workers == 0) settings.slot.plugins.clear();
  Supervisor supervisor(settings.slot, settings.workers);

  settings.node.build = own_build();
  settings.node.local_workers = static_cast<std::size_t>(settings.workers);
  const fs::path home = settings.home.empty() ? messages::default_home() : fs::absolute(settings.home);
  settings.node.cache = settings.cache.settings(home, settings.keys);
  std::error_code ignored;  // The store reports it, and compiles go on without one.
  if (settings.node.cache.redis.empty()) fs::create_directories(home, ignored);
  actors::CoordinatorNode node(settings.node, post_stopped);
  std::optional<HttpServer> http;
  if (!settings.http.empty()) http.emplace(settings.http, node);
  actors::log(actors::LogLevel::info, "listening",
              {{"url", node.url()}, {"http", http ? http->address() : ""}, {"build", own_build()}});

  for (Event event = Event::nothing; event != Event::stopped; event = next_event()) {
    if (event == Event::terminate) node.drain();
    supervisor.tend();
  }
  return EXIT_SUCCESS;
}

}  // namespace

Command serve_command() {
  const auto settings = std::make_shared<Settings>();
  Command command{
      .name = "serve",
      .summary = "Run a coordinator, with local workers",
      .examples = {"fxfarm serve --workers 4",
                   "fxfarm serve --listen tcp://0.0.0.0:7450 --keys keys --redis redis://cache:6379 --workers 0"},
      .arguments = {{"--listen", &settings->node.listen, "tcp://HOST:PORT or ipc://PATH", "FXFARM_LISTEN"},
                    {"--workers", &settings->workers, "Local worker processes; may be 0", "FXFARM_WORKERS"},
                    {"--plugin", &settings->slot.plugins, "A library of passes for them; may be repeated",
                     "FXFARM_PLUGINS"},
                    {"--http", &settings->http, "HOST:PORT for the status page, /healthz, /readyz and /metrics",
                     "FXFARM_HTTP"},
                    {"--keys", &settings->keys, "A directory from `fxfarm keygen`", "FXFARM_KEYS"},
                    {"--insecure", &settings->insecure, "Listen beyond loopback without keys", "FXFARM_INSECURE"},
                    {"--home", &settings->home, "Holds all local state", "FXFARM_HOME"},
                    {"--log-level", &settings->slot.log_level, "debug, info, warning or error", "FXFARM_LOG_LEVEL"}},
      .run = [settings] { return serve(*settings); },
      .configurable = true};
  settings->cache.add_to(command);
  std::ranges::copy(limit_arguments(settings->node.limits), std::back_inserter(command.arguments));
  return command;
}

}  // namespace fxfarm::cli
