// `fxfarm status` and `fxfarm stop`. Neither starts a farm.
#include <fmt/format.h>

#include <algorithm>
#include <thread>

#include "cli/configured_farm.hpp"
#include "cli/farm_choice.hpp"
#include "cli/status_text.hpp"

namespace fxfarm::cli {
namespace {

namespace fs = std::filesystem;
using messages::Message;

/// Longer than a drain.
constexpr std::chrono::seconds stop_patience{60};
constexpr std::chrono::milliseconds stop_poll{5};

std::string url_of(const fs::path& socket) { return "ipc://" + socket.string(); }

/// Several may run, for other builds or plug-ins. This build's plain one comes first.
std::string running_embedded_farm() {
  const fs::path home = transport::default_home();
  const std::vector<fs::path> sockets = transport::live_sockets(home);
  if (sockets.empty()) {
    throw ir::Error(
        ir::ErrorKind::unavailable,
        fmt::format("no embedded farm runs for {}; a compile starts one. For another farm, give --url", home.string()));
  }
  const fs::path own = transport::socket_of(own_embedded_farm());
  return url_of(std::ranges::count(sockets, own) > 0 ? own : sockets.front());
}

struct StatusFlags {
  FarmChoice farm;
  std::string config;
  bool json = false;
};

std::vector<FarmChoice> farms_to_ask(const StatusFlags& flags) {
  if (!flags.config.empty()) return configured_farms(flags.config, flags.farm);
  return {flags.farm.urls.empty() ? FarmChoice{{running_embedded_farm()}} : flags.farm};
}

messages::Status status_of_first(const std::vector<FarmChoice>& farms) {
  std::vector<std::string> causes;
  for (const FarmChoice& farm : farms) {
    try {
      return ask(*farm.connect(), Message::of(messages::StatusRequest{})).as<messages::Status>();
    } catch (const ir::Error& error) {
      if (error.kind() != ir::ErrorKind::unavailable) throw;
      causes.emplace_back(error.what());
    }
  }
  throw ir::Error(ir::ErrorKind::unavailable, fmt::to_string(fmt::join(causes, "; ")));
}

int show_status(const StatusFlags& flags) {
  const messages::Status status = status_of_first(farms_to_ask(flags));
  fmt::print("{}", flags.json ? status_json(status) : status_table(status));
  return status.store.up ? EXIT_SUCCESS : EXIT_FAILURE;
}

void stop(const fs::path& socket) {
  try {
    ask(*FarmChoice{{url_of(socket)}}.connect(), Message::of(messages::StopRequest{}));
  } catch (const ir::Error& error) {
    // The farm's answer, "draining", is no different from what it says when it has stopped already.
    if (error.kind() != ir::ErrorKind::unavailable) throw;
  }
  const auto deadline = std::chrono::steady_clock::now() + stop_patience;
  while (transport::is_running(socket)) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw ir::Error(ir::ErrorKind::unavailable, fmt::format("the farm at {} does not stop", socket.string()));
    }
    std::this_thread::sleep_for(stop_poll);
  }
}

int stop_all() {
  const std::vector<fs::path> sockets = transport::live_sockets(transport::default_home());
  std::ranges::for_each(sockets, stop);
  fmt::print("{}\n", sockets.empty() ? "No embedded farm was running." : "Stopped the embedded farm.");
  return EXIT_SUCCESS;
}

}  // namespace

Command status_command() {
  const auto settings = std::make_shared<StatusFlags>();
  Command command{.name = "status",
                  .summary = "Show a coordinator's workers, cache and counts; fails while the cache is down",
                  .examples = {"fxfarm status", "fxfarm status --url tcp://farm:7450 --key-file client.key --json",
                               "fxfarm status --config /etc/fxfarm/farm.toml"},
                  .arguments = settings->farm.arguments(),
                  .run = [settings] { return show_status(*settings); }};
  command.arguments.push_back(
      {"--config", &settings->config, "The TOML file of `serve` or `worker`, for its farm and key", "FXFARM_CONFIG"});
  command.arguments.push_back({"--json", &settings->json, "Print JSON"});
  return command;
}

Command stop_command() {
  return {.name = "stop",
          .summary = "Stop the embedded farm of FXFARM_HOME, once its jobs are done",
          .examples = {"fxfarm stop"},
          .run = stop_all};
}

}  // namespace fxfarm::cli
