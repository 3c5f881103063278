// `fxfarm worker`, and the processes that it and the coordinators supervise.
#include <fmt/format.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>

#include "actors/worker/running_worker.hpp"
#include "cli/command.hpp"
#include "cli/process.hpp"
#include "host/identity.hpp"
#include "passes/pipeline/plugin.hpp"
#include "transport/transport.hpp"
#include "transport/url.hpp"

namespace fxfarm::cli {
namespace {

void check_role(const std::string& name) {
  if (ir::enum_named<ir::Stage>(name)) return;
  throw ir::Error(ir::ErrorKind::usage, fmt::format("unknown role {:?}; the roles are {}", name,
                                                    fmt::join(ir::spellings_of<ir::Stage>, ", ")));
}

std::vector<ir::Stage> roles_named(const std::vector<std::string>& names) {
  std::vector<ir::Stage> roles;
  for (const std::string_view name : ir::spellings_of<ir::Stage>) {
    if (names.empty() || std::ranges::count(names, name) > 0) roles.push_back(*ir::enum_named<ir::Stage>(name));
  }
  return roles;
}

actors::WorkerSettings settings_of(const SlotSettings& slot) {
  actors::WorkerSettings settings{
      .build = own_build(), .urls = transport::urls_in(slot.urls), .roles = roles_named(slot.roles)};
  if (!slot.key_file.empty()) settings.credentials = transport::read_credentials(slot.key_file);
  return settings;
}

std::vector<Argument> arguments_for(SlotSettings& slot) {
  return {
      {"--connect", &slot.urls, "The coordinators, separated by commas; it works for all", "FXFARM_URL", true,
       [](const std::string& urls) { transport::urls_in({urls}); }},
      {"--key-file", &slot.key_file, "A worker's credentials, from `fxfarm keygen`", "FXFARM_KEY_FILE"},
      Argument{
          "--roles", &slot.roles,
          fmt::format("The stages that it runs (default: all of {})", fmt::join(ir::spellings_of<ir::Stage>, ", ")),
          "FXFARM_ROLES"}
          .checked_by(check_role),
      {"--plugin", &slot.plugins, "A library of passes; may be repeated", "FXFARM_PLUGINS"},
      log_level_argument(slot),
  };
}

int supervise(const SlotSettings& slot, std::int64_t slots) {
  settings_of(slot);  // A bad key file is an error here, and not in each process again.
  take_over_signals();
  Supervisor supervisor(slot, slots);
  do {
    supervisor.tend();
  } while (next_event() != Event::terminate);
  return EXIT_SUCCESS;
}

int work(const SlotSettings& slot, std::int64_t parent, bool only_check) {
  prctl(PR_SET_NAME, "fxfarm");  // It was started as /proc/self/exe.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) return EXIT_FAILURE;
  // Should the kernel have to kill for memory, a worker is missed less than a coordinator or the user's program.
  std::ofstream("/proc/self/oom_score_adj") << "1000";
  take_over_signals();
  const actors::WorkerSettings settings = settings_of(slot);
  passes::Registry registry;
  for (const std::string& plugin : slot.plugins) passes::load_plugin(plugin, host::hash_of_file(plugin), registry);
  if (only_check) return EXIT_SUCCESS;

  const actors::RunningWorker worker(settings, registry, post_stopped);
  while (next_event() == Event::nothing) {
  }
  return EXIT_SUCCESS;
}

}  // namespace

Command worker_command() {
  struct Settings {
    SlotSettings slot;
    std::int64_t slots = 1;
  };
  const auto settings = std::make_shared<Settings>();
  Command command{
      .name = "worker",
      .summary = "Compile for one or more coordinators",
      .examples = {"fxfarm worker --connect tcp://127.0.0.1:7450 --slots 8",
                   "fxfarm worker --connect tcp://a:7450,tcp://b:7450 --key-file worker.key --roles codegen"},
      .arguments = arguments_for(settings->slot),
      .run = [settings] { return supervise(settings->slot, settings->slots); },
      .configurable = true};
  command.arguments.push_back(
      Argument{"--slots", &settings->slots, "Worker processes; each runs one task at a time", "FXFARM_SLOTS"}
          .checked_by(between(1, max_workers)));
  return command;
}

Command slot_command() {
  struct Settings {
    SlotSettings slot;
    std::int64_t parent = 0;
    bool check = false;
  };
  const auto settings = std::make_shared<Settings>();
  Command command{.name = "slot", .arguments = arguments_for(settings->slot), .run = [settings] {
                    return work(settings->slot, settings->parent, settings->check);
                  }};
  // Its supervisor says everything, and the environment may be meant for a client.
  for (Argument& argument : command.arguments) argument.variable.clear();
  command.arguments.push_back({"--parent", &settings->parent, "The supervisor's process id"});
  command.arguments.push_back({"--check", &settings->check, "Load the plug-ins, and exit"});
  return command;
}

}  // namespace fxfarm::cli
