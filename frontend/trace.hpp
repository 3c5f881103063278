// The native tracer: from Dynamo's calls to a functional joint graph, as the client's AOTAutograd would give it.
#pragma once

#include <string>
#include <variant>

#include "ir/call_state.hpp"
#include "ir/program.hpp"

namespace fxfarm::frontend {

/// The graph is left to the client's tracer.
struct Declined {
  /// Names the op, keyword or state.
  std::string reason;
};

/// Takes a verified program at Dynamo's level, and gives one at the joint level.
std::variant<ir::Program, Declined> trace(const ir::Program& program, const ir::CallState& state);

}  // namespace fxfarm::frontend
