#include "cli/command_line.hpp"

#include <fmt/format.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cstring>
#include <iostream>
#include <list>
#include <span>
#include <sstream>

#include "cli/command.hpp"
#include "cli/config_file.hpp"
#include "cli/process.hpp"
#include "host/user_files.hpp"
#include "ir/error.hpp"
#include "messages/envelope.hpp"
#include "transport/url.hpp"

namespace fxfarm::cli {
namespace {

constexpr int usage_exit_code = 2;
constexpr std::size_t help_column = 32;

/// All that the user gave, in words, variables and files. An error may quote any of it.
using Given = std::vector<std::string>;

void complain(std::string message, const Given& given) {
  for (const std::string& value : given) message = transport::without_credentials(std::move(message), value);
  fmt::print(stderr, "{}", message);
}

/// A command, as the parser knows it.
struct Declared {
  const Command* command = nullptr;
  CLI::App* app = nullptr;
  /// As the user types it, such as "cache rm".
  std::string path;
  std::vector<CLI::Option*> options;
  std::string config;
};

CLI::Option* declare(CLI::App& app, const Argument& argument) {
  const std::string help = argument.help + (argument.variable.empty() ? "" : " [" + argument.variable + "]");
  return std::visit(
      [&]<class T>(T* destination) {
        if constexpr (std::is_same_v<T, bool>) {
          return app.add_flag(argument.name, *destination, help);
        } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
          CLI::Option* option = app.add_option(argument.name, *destination, help);
          return argument.name.starts_with('-') ? option->delimiter(',')->allow_extra_args(false) : option;
        } else {
          return app.add_option(argument.name, *destination, help)->capture_default_str();
        }
      },
      argument.destination);
}

void declare(CLI::App& parent, const Command& command, std::list<Declared>& all) {
  CLI::App* app = parent.add_subcommand(command.name, command.summary);
  Declared& declared = all.emplace_back(
      Declared{&command, app, parent.get_parent() != nullptr ? parent.get_name() + ' ' + command.name : command.name});
  app->group(command.summary.empty() ? "" : "Commands");
  app->footer(command.examples.empty() ? "" : fmt::format("Examples:\n  {}", fmt::join(command.examples, "\n  ")));
  for (const Argument& argument : command.arguments) declared.options.push_back(declare(*app, argument));
  if (command.configurable)
    app->add_option("--config", declared.config, "A TOML file of these options [FXFARM_CONFIG]");
  app->require_subcommand(command.run ? 0 : 1, 1);
  for (const Command& subcommand : command.subcommands) declare(*app, subcommand, all);
}

void check(const Argument& argument, const CLI::Option& option) {
  if (!argument.check) return;
  try {
    for (const std::string& value : option.results()) argument.check(CLI::detail::trim_copy(value));
  } catch (const ir::Error& error) {
    throw ir::Error(ir::ErrorKind::usage, fmt::format("{}: {}", argument.name, error.what()));
  }
}

/// Gives an argument its value, unless a source of higher rank gave one. `place` is a variable, or a file and its line.
void fill(const Argument& argument, CLI::Option& option, std::vector<std::string> values, const std::string& place) {
  if (option.count() > 0 || values.empty()) return;
  for (std::string& value : values) value = host::with_home_expanded(CLI::detail::trim_copy(value));
  try {
    option.add_result(values);
    option.run_callback();
    check(argument, option);
  } catch (const std::runtime_error& error) {
    throw ir::Error(ir::ErrorKind::usage, fmt::format("{}: {}", place, error.what()));
  }
}

void fill_from_file(const Declared& declared, const std::string& path, Given& given) {
  const Command& command = *declared.command;
  for (const auto& [name, entry] : read_config(path, command.name)) {
    given.insert(given.end(), entry.values.begin(), entry.values.end());
    const auto argument = std::ranges::find(command.arguments, name, &Argument::name);
    if (argument == command.arguments.end()) {
      throw ir::Error(ir::ErrorKind::usage,
                      fmt::format("{}: `fxfarm {}` has no option {}", entry.place, command.name, name));
    }
    fill(*argument, *declared.options[argument - command.arguments.begin()], entry.values, entry.place);
  }
}

void complete(const Declared& declared, Given& given) {
  const std::vector<Argument>& arguments = declared.command->arguments;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    check(arguments[i], *declared.options[i]);
    if (declared.command->typed != nullptr && declared.options[i]->count() > 0) {
      declared.command->typed->push_back(arguments[i].name);
    }
    const std::string value = given.emplace_back(variable(arguments[i].variable));
    if (!value.empty()) fill(arguments[i], *declared.options[i], {value}, arguments[i].variable);
  }
  const std::string config = declared.config.empty() ? variable("FXFARM_CONFIG") : declared.config;
  given.push_back(config);
  if (declared.command->configurable && !config.empty())
    fill_from_file(declared, host::with_home_expanded(config), given);
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].required && declared.options[i]->count() == 0) {
      throw ir::Error(ir::ErrorKind::usage,
                      fmt::format("{} is required; see `fxfarm {} --help`", arguments[i].name, declared.path));
    }
    auto* const* list = std::get_if<std::vector<std::string>*>(&arguments[i].destination);
    if (list == nullptr || !arguments[i].name.starts_with('-')) continue;
    for (std::string& item : **list) CLI::detail::trim(item);
  }
}

/// A URL holds passwords before its host, or among its parameters.
void blank_credentials(std::span<char> word) {
  const std::string_view text(word.data(), word.size());
  const std::size_t scheme = text.find("://");
  if (scheme == std::string_view::npos) return;
  const std::size_t start = scheme + std::strlen("://");
  const std::size_t parameters = std::min(text.find('?', start), text.size());
  const std::size_t at = text.rfind('@');
  if (at != std::string_view::npos && at > start) std::ranges::fill(word.subspan(start, at - start), '*');
  std::ranges::fill(word.subspan(parameters), '*');
}

int parse_and_run(std::vector<std::string> reversed_words, Given& given) {
  CLI::App app("A compile farm for torch.compile.", "fxfarm");
  app.get_formatter()->column_width(help_column);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.set_version_flag("--version", [] {
    return fmt::format("fxfarm {} (build {}, protocol {})", FXFARM_VERSION, own_build(), messages::protocol_version);
  });
  app.footer(
      "Examples:\n  fxfarm doctor\n  fxfarm serve --workers 4\n  fxfarm status --url tcp://127.0.0.1:7450\n\n"
      "Each command has its own --help. Exit codes: 0 done, 1 failed, 2 wrong usage.");
  app.require_subcommand(0, 1);
  const std::vector<Command> commands = all_commands();
  std::list<Declared> all;
  for (const Command& command : commands) declare(app, command, all);
  try {
    app.parse(reversed_words);
  } catch (const CLI::ParseError& error) {
    std::ostringstream complaint;
    const int code = app.exit(error, std::cout, complaint);
    complain(complaint.str(), given);
    return code == 0 ? EXIT_SUCCESS : usage_exit_code;
  }

  const Command* chosen = nullptr;
  for (const Declared& declared : all) {
    if (!declared.app->parsed()) continue;
    complete(declared, given);
    chosen = declared.command;
  }
  if (chosen != nullptr) return chosen->run();
  fmt::print(stderr, "{}", app.help());
  return usage_exit_code;
}

}  // namespace

std::string variable(const std::string& name) {
  const char* value = name.empty() ? nullptr : std::getenv(name.c_str());
  return value != nullptr ? CLI::detail::trim_copy(value) : "";
}

Check between(std::int64_t lowest, std::int64_t highest) {
  return [=](const std::string& text) {
    std::int64_t value = 0;
    // The parser would read 010 as 8.
    const bool is_octal = text.size() > 1 && text[0] == '0' && text[1] != 'x';
    if (!is_octal && CLI::detail::lexical_cast(text, value) && value >= lowest && value <= highest) return;
    throw ir::Error(ir::ErrorKind::usage, fmt::format("it must be from {} to {}{}, and not {:?}", lowest, highest,
                                                      is_octal ? " with no leading zero" : "", text));
  };
}

int run_command_line(int argc, char** argv) {
  Given given(argv + 1, argv + argc);
  for (char* word : std::span(argv + 1, argv + argc)) blank_credentials({word, std::strlen(word)});
  try {
    const int code = parse_and_run({given.rbegin(), given.rend()}, given);
    if (std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category(), "cannot write the output");
    return code;
  } catch (const std::bad_alloc&) {
    std::fputs("fxfarm: out of memory\n", stderr);
    return EXIT_FAILURE;
  } catch (const std::exception& error) {
    complain(fmt::format("fxfarm: {}\n", error.what()), given);
    const auto* known = dynamic_cast<const ir::Error*>(&error);
    return known != nullptr && known->kind() == ir::ErrorKind::usage ? usage_exit_code : EXIT_FAILURE;
  }
}

}  // namespace fxfarm::cli
