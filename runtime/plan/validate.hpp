// What can be checked of an artifact before any size is known. The executor checks the rest on each call: that every
// view and every buffer of a kernel lies inside its memory.
#pragma once

#include "ir/plan/plan.hpp"

namespace fxfarm::runtime {

/// Throws an `invalid` error that names the plan, the step and the cause. Afterwards every index may be trusted, each
/// value and symbol is defined before its use, and no kernel writes to memory that is not the plan's to change.
void validate(const ir::Artifact& artifact);

/// The number of arguments that a caller passes.
std::size_t argument_count(const ir::Artifact& artifact);

}  // namespace fxfarm::runtime
