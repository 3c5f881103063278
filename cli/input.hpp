// The files and the compile options that commands are given.
#pragma once

#include <optional>
#include <string>

#include "messages/options.hpp"

namespace fxfarm::cli {

/// The contents of a file, or for "-" of standard input. A file that cannot be read is a `usage` error.
std::string read_input(const std::string& file);
/// Sets a compile option from FXFARM_<NAME>. Gives that variable's name, if it is set.
std::optional<std::string> set_from_variable(messages::Options& options, const std::string& name);

}  // namespace fxfarm::cli
