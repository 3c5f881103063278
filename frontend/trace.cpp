#include "frontend/trace.hpp"

namespace fxfarm::frontend {

std::variant<ir::Program, Declined> trace(const ir::Program& /*program*/, const ir::CallState& /*state*/) {
  return Declined{"the native tracer has no rules"};
}

}  // namespace fxfarm::frontend
