// The text form of plans and kernels, for people and tests to read. Nothing parses it.
#pragma once

#include <span>

#include "ir/plan/plan.hpp"

namespace fxfarm::ir {

/// `kernels` are in the order of the artifact's.
std::string to_text(const Artifact& artifact, std::span<const Kernel> kernels);

}  // namespace fxfarm::ir
