// `fxfarm serve`: a coordinator, with workers of its own if wanted.
#include <fmt/format.h>
#include <unistd.h>

#include <cstring>

#include "actors/coordinator/running_coordinator.hpp"
#include "actors/log.hpp"
#include "cli/cache_flags.hpp"
#include "cli/command.hpp"
#include "cli/farm_choice.hpp"
#include "cli/http.hpp"
#include "cli/limit_flags.hpp"
#include "cli/process.hpp"
#include "transport/credentials.hpp"
#include "transport/embedded.hpp"
#include "transport/transport.hpp"
#include "transport/url.hpp"

namespace fxfarm::cli {
namespace {

namespace fs = std::filesystem;

struct Settings {
  actors::CoordinatorSettings coordinator{.listen = default_listen_url};
  CacheFlags cache;
  SlotSettings slot;
  std::int64_t workers = default_workers();
  std::string home;
  std::string keys;
  std::string http;
  std::vector<std::string> http_hosts;
};

/// A directory that only this user can enter, for as long as the object lives.
class PrivateDirectory {
 public:
  PrivateDirectory() : path_((transport::socket_directory() / "serve-XXXXXX").string()) {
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

void check_listening(const Settings& settings) {
  const std::string& url = settings.coordinator.listen;
  if (!transport::is_local_url(url) && settings.keys.empty() && !settings.coordinator.insecure) {
    throw ir::Error(
        ir::ErrorKind::usage,
        fmt::format("{} is open to other machines, and whoever can join a farm can run code on its clients. "
                    "Give --keys DIR (see `fxfarm keygen`), or --insecure",
                    url));
  }
  // ZeroMQ would take the path over without a word.
  if (url.starts_with("ipc://") && transport::is_listening(url.substr(std::strlen("ipc://")))) {
    throw ir::Error(ir::ErrorKind::unavailable, fmt::format("cannot listen on {}: it is in use", url));
  }
}

int serve(Settings settings) {
  check_listening(settings);
  // Before the store is opened, which would leave a signing key in a directory that is no farm's.
  if (!settings.keys.empty()) const transport::KeyDirectory checked(settings.keys);
  take_over_signals();
  std::optional<PrivateDirectory> sockets;
  if (settings.workers > 0) settings.coordinator.listen_locally = "ipc://" + sockets.emplace().path() + "/workers";
  settings.slot.urls = {settings.coordinator.listen_locally};
  if (settings.workers == 0) settings.slot.plugins.clear();
  Supervisor supervisor(settings.slot, settings.workers);

  settings.coordinator.build = own_build();
  settings.coordinator.local_workers = static_cast<std::size_t>(settings.workers);
  const fs::path home = settings.home.empty() ? transport::default_home() : fs::absolute(settings.home);
  settings.coordinator.cache = settings.cache.settings(home, settings.keys);
  actors::RunningCoordinator coordinator(settings.coordinator, post_stopped);
  std::optional<HttpServer> http;
  if (!settings.http.empty()) http.emplace(settings.http, HttpAccess{settings.http_hosts, settings.keys}, coordinator);
  actors::log(actors::LogLevel::info, "listening",
              {{"url", coordinator.url()}, {"http", http ? http->address() : ""}, {"build", own_build()}});

  for (Event event = Event::nothing; event != Event::stopped; event = next_event()) {
    if (event == Event::terminate) coordinator.drain();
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
      .arguments =
          {Argument{"--listen", &settings->coordinator.listen, "tcp://HOST:PORT or ipc://PATH", "FXFARM_LISTEN"}
               .checked_by(transport::check_url),
           Argument{"--workers", &settings->workers, "Local worker processes; may be 0", "FXFARM_WORKERS"}.checked_by(
               between(0, max_workers)),
           {"--plugin", &settings->slot.plugins, "A library of passes for them; may be repeated", "FXFARM_PLUGINS"},
           Argument{"--http", &settings->http, "HOST:PORT for the status page, /healthz, /readyz and /metrics",
                    "FXFARM_HTTP"}
               .checked_by(check_http_address),
           Argument{"--http-host", &settings->http_hosts, "A further name that it answers to; may be repeated",
                    "FXFARM_HTTP_HOSTS"}
               .checked_by(check_host_name),
           {"--keys", &settings->keys, "A directory from `fxfarm keygen`", "FXFARM_KEYS"},
           {"--insecure", &settings->coordinator.insecure, "Without keys, admit anyone, and not only this user",
            "FXFARM_INSECURE"},
           {"--home", &settings->home, "Holds all local state", "FXFARM_HOME"},
           log_level_argument(settings->slot)},
      .run = [settings] { return serve(*settings); },
      .configurable = true};
  settings->cache.add_to(command);
  add_limits(command, settings->coordinator.limits);
  return command;
}

}  // namespace fxfarm::cli
