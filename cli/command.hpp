// How a subcommand declares itself, without the cost of including the argument parser.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <variant>
#include <vector>

namespace fxfarm::cli {

/// A `bool` is a flag. A list takes the option several times, or values separated by commas.
using Destination = std::variant<bool*, std::int64_t*, double*, std::string*, std::vector<std::string>*>;

/// Is given each value as text, and throws an `ir::Error`. The parser adds where the value came from.
using Check = std::function<void(const std::string&)>;

struct Argument {
  /// "--name" or "-n,--name" for an option, and "NAME" for a positional argument.
  std::string name;
  /// What it holds beforehand is the default. It must live as long as the command's `run`.
  Destination destination;
  std::string help;
  /// The environment variable that sets it, if any.
  std::string variable = {};
  bool required = false;
  Check check = {};

  Argument checked_by(Check added) && {
    check = std::move(added);
    return std::move(*this);
  }
};

/// For an integer.
Check between(std::int64_t lowest, std::int64_t highest);

struct Command {
  std::string name;
  /// A command without one is for fxfarm's own use, and is left out of `--help`.
  std::string summary;
  /// Command lines, shown at the end of `--help`.
  std::vector<std::string> examples = {};
  std::vector<Argument> arguments = {};
  /// Gives the exit code. An `ir::Error` is printed, and gives 2 if it is a `usage` error and otherwise 1.
  std::function<int()> run = {};
  std::vector<Command> subcommands = {};
  /// Adds `--config FILE`, a TOML file whose keys are the options' names.
  bool configurable = false;
  /// If set, it is given the names of the arguments that the command line itself has, and not a variable or a file.
  std::vector<std::string>* typed = nullptr;
};

// Each is defined in the file of its name, and listed in commands.cpp.
Command serve_command();
Command embedded_command();
Command worker_command();
Command slot_command();
Command status_command();
Command stop_command();
Command keygen_command();
Command opt_command();
Command passes_command();
Command cache_command();
Command explain_command();
Command compile_command();
Command disassemble_command();
Command doctor_command();

std::vector<Command> all_commands();

}  // namespace fxfarm::cli
