// Which values of a plan share memory.
#pragma once

#include <vector>

#include "ir/plan/plan.hpp"

namespace fxfarm::ir {

/// For each value, the input or fresh tensor whose memory it is in. The plan must be valid.
std::vector<ValueId> memory_owners(const Plan& plan);

}  // namespace fxfarm::ir
