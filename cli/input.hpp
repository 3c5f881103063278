// The files that commands are given.
#pragma once

#include <string>

namespace fxfarm::cli {

/// The contents of a file, or for "-" of standard input. A file that cannot be read is a `usage` error.
std::string read_input(const std::string& file);

}  // namespace fxfarm::cli
