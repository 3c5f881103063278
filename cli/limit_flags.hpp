// The options that set a coordinator's limits.
#pragma once

#include "actors/coordinator/limits.hpp"
#include "cli/command.hpp"

namespace fxfarm::cli {

void add_limits(Command& command, actors::Limits& limits);

}  // namespace fxfarm::cli
