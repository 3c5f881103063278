// Turns flags, variables and a TOML file into a command's arguments, in that order of precedence, and runs it.
#pragma once

#include <string>

namespace fxfarm::cli {

/// Gives the exit code. It blanks the passwords in `argv`, which any user can read in the process list.
int run_command_line(int argc, char** argv);

/// An environment variable without the spaces around it, or nothing.
std::string variable(const std::string& name);

}  // namespace fxfarm::cli
