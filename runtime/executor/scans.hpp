// Runs the loops of ir/scans.hpp.
#pragma once

#include <functional>

#include "runtime/aten/frame.hpp"

namespace fxfarm::runtime {

using RegionRunner = std::function<Values(Values inputs)>;

/// Defines the results of `step` in `frame`.
void run_scan(const ir::Step& step, const RegionRunner& run_region, Frame& frame);

}  // namespace fxfarm::runtime
