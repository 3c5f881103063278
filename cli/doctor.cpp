// `fxfarm doctor`: tries each part of a set-up, and says what is wrong with it.
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <set>

#include "cli/command_line.hpp"
#include "cli/farm_choice.hpp"
#include "cli/input.hpp"
#include "cli/json.hpp"
#include "host/atomic_file.hpp"
#include "host/private_files.hpp"
#include "ir/text.hpp"
#include "messages/client.hpp"
#include "messages/farm.hpp"

namespace fxfarm::cli {
namespace {

using messages::Message;

/// An idle farm compiles the trial in milliseconds. This allows for a queue, and for the start of the embedded farm.
constexpr std::chrono::seconds trial_patience{60};
constexpr std::string_view trial_program =
    "fxfarm.ir 1 joint\n"
    "graph(%x: float32[64]) { %y: float32[64] = aten.sin.default(%x) return %y }";
/// Its last line says what it found, or is the exception.
constexpr const char* python_trial = R"sh(python3 -W ignore -c '
import sys, torch, fxfarm
x = torch.rand(64)
try:
    result = torch.compile(lambda x: x.sin(), backend="fxfarm", options={"strict": True, "background": False})(x)
except RuntimeError as error:
    sys.exit(" ".join(str(getattr(error, "inner_exception", error)).split()))
torch.testing.assert_close(result, x.sin())
print(f"{sys.executable} compiles and runs a function, with PyTorch {torch.__version__}")
' 2>&1)sh";

struct Finding {
  std::string name;
  bool ok = false;
  std::string detail;
  FXFARM_FIELDS(Finding, name, ok, detail);
};

[[noreturn]] void fail(const std::string& what) { throw ir::Error(ir::ErrorKind::unavailable, what); }

void add_variables(const std::vector<Command>& commands, std::set<std::string>& known) {
  for (const Command& command : commands) {
    for (const Argument& argument : command.arguments) known.insert(argument.variable);
    add_variables(command.subcommands, known);
  }
}

/// A farm that runs already has not read them, and the next one would not start.
void check_embedded_variables() {
  for (const Argument& argument : embedded_command().arguments) {
    const std::string value = variable(argument.variable);
    if (!argument.check || value.empty()) continue;
    try {
      argument.check(value);
    } catch (const ir::Error& error) {
      fail(fmt::format("{}: {}", argument.variable, error.what()));
    }
  }
}

/// Fills in `options`.
std::string check_variables(messages::Options& options) {
  std::vector<std::string> set;
  for (const messages::OptionInfo& option : messages::option_table()) {
    if (auto variable = set_from_variable(options, option.name)) set.push_back(std::move(*variable));
  }
  check_embedded_variables();
  std::set<std::string> known{"FXFARM_CONFIG", "FXFARM_DEFAULT_BACKEND", "FXFARM_SOCKET_DIR"};
  known.insert(set.begin(), set.end());
  add_variables(all_commands(), known);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    const bool is_empty = (*entry)[name.size()] == '\0' || (*entry)[name.size() + 1] == '\0';
    if (name.starts_with("FXFARM_") && !name.starts_with("FXFARM_DEV_") && !is_empty && !known.contains(name)) {
      fail(name + " is set, but fxfarm has no such variable");
    }
  }
  return set.empty() ? "no variable sets an option" : fmt::format("{}", fmt::join(set, ", "));
}

std::string check_home() {
  const std::filesystem::path home = transport::default_home();
  const std::filesystem::path probe = home / fmt::format("doctor-{}", getpid());
  try {
    host::make_private_directories(home);
    host::write_file(probe, "probe", host::IfPresent::replace, host::private_file);
  } catch (const std::system_error& error) {
    fail(fmt::format("cannot write to {}: {}; set FXFARM_HOME to another directory", home.string(),
                     error.code().message()));
  }
  std::filesystem::remove(probe);
  return fmt::format("{}, with {} MiB free", home.string(), std::filesystem::space(home).available >> 20U);
}

std::string check_farm(const FarmChoice& farm, const messages::Options& options) {
  const auto connection = farm.connect(options.plugins);
  messages::CompileRequest request{.program = ir::parse_program(trial_program), .target = ir::host_target()};
  request.state.inputs.resize(1);
  request.options.farm_passes = options.farm_passes;
  const auto status = ask(*connection, Message::of(messages::StatusRequest{})).as<messages::Status>();
  if (!farm.urls.empty() && status.workers.empty()) {
    fail(status.workers_of_other_builds.empty() ? "it has no worker; start one with `fxfarm worker`"
                                                : "all of its workers are of another build than its coordinator");
  }
  transport::Job job = connection->start(Message::of(request));
  const std::optional<Message> answer = job.receive(trial_patience);
  if (!answer) fail(fmt::format("a trial compile has waited {} s for {}", trial_patience.count(), job.waiting_for()));
  const auto compiled = answer->as<messages::Compiled>();
  if (!compiled.warnings.empty()) fail(compiled.warnings.front());
  const std::string name = farm.urls.empty() ? "the embedded farm" : fmt::format("{}", fmt::join(farm.urls, ", "));
  return fmt::format("{} compiles for {}, and its cache works", name, ir::dashed_name(request.target));
}

std::string check_python(const FarmChoice& farm) {
  setenv("FXFARM_URL", fmt::format("{}", fmt::join(farm.urls, ",")).c_str(), 1);
  setenv("FXFARM_KEY_FILE", farm.key_file.c_str(), 1);
  std::FILE* python = popen(python_trial, "r");  // NOLINT(cert-env33-c,bugprone-command-processor): a fixed command
  if (python == nullptr) fail(fmt::format("cannot start python3: {}", std::strerror(errno)));
  std::string last;
  for (std::array<char, BUFSIZ> line{}; std::fgets(line.data(), BUFSIZ, python) != nullptr;) last = line.data();
  if (last.ends_with('\n')) last.pop_back();
  if (pclose(python) != 0) fail("python3 on PATH: " + (last.empty() ? "it crashed" : last));
  return last;
}

Finding attempt(std::string name, const std::function<std::string()>& check) {
  try {
    std::string detail = check();
    return {std::move(name), true, std::move(detail)};
  } catch (const std::exception& error) {
    return {std::move(name), false, error.what()};
  }
}

struct Flags {
  FarmChoice farm;
  bool no_python = false;
  bool json = false;
};

int run(const Flags& flags) {
  messages::Options options;
  std::vector<Finding> checks{attempt("options", [&] { return check_variables(options); }), attempt("home", check_home),
                              attempt("farm", [&] { return check_farm(flags.farm, options); })};
  // It would fail for the same reason, or wait for a worker.
  const bool ready = std::ranges::all_of(checks, &Finding::ok);
  if (ready && !flags.no_python) checks.push_back(attempt("python", [&] { return check_python(flags.farm); }));
  if (flags.json) {
    fmt::print("{}", json_text(checks));
  } else {
    for (const Finding& check : checks)
      fmt::print("{:4}  {:8} {}\n", check.ok ? "ok" : "FAIL", check.name, check.detail);
  }
  return std::ranges::all_of(checks, &Finding::ok) ? 0 : 1;
}

}  // namespace

Command doctor_command() {
  const auto flags = std::make_shared<Flags>();
  Command command{
      .name = "doctor",
      .summary = "Check the options, the home, the farm, its cache and the Python package",
      .examples = {"fxfarm doctor", "fxfarm doctor --url tcp://farm:7450 --key-file client.key --no-python"},
      .arguments = flags->farm.arguments(),
      .run = [flags] { return run(*flags); }};
  command.arguments.push_back({"--no-python", &flags->no_python, "For a machine that only runs the farm"});
  command.arguments.push_back({"--json", &flags->json, "Print JSON"});
  return command;
}

}  // namespace fxfarm::cli
