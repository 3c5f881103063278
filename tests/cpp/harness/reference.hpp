// A slow interpreter of nests, one element at a time, that shares no code with the code generator.
#pragma once

#include <vector>

#include "harness/array.hpp"
#include "ir/loops/kernel.hpp"

namespace fxfarm::testing {

/// Returns the kernel's failure bits. Sums and products are made in long double, and rounded once.
int interpret(const ir::Kernel& kernel, std::vector<Array>& buffers, const std::vector<std::int64_t>& scalars);

}  // namespace fxfarm::testing
