// A program in a file that a person may have written.
#pragma once

#include <string_view>

#include "ir/program.hpp"

namespace fxfarm::ir {

/// Parses and verifies. Errors name the file, and the line if the fault lies in a node.
Program read_program(std::string_view text, std::string_view file);

}  // namespace fxfarm::ir
