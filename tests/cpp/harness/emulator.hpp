// Runs aarch64 kernels under qemu-user.
#pragma once

#include <string>
#include <vector>

#include "harness/array.hpp"
#include "ir/arg.hpp"

namespace fxfarm::testing {

/// Runs `symbol` of a linked library, and returns its result. Throws if it crashes or writes outside its buffers.
int emulate(const ir::Bytes& library, const std::string& symbol, std::vector<Array>& buffers,
            const std::vector<std::int64_t>& scalars);

}  // namespace fxfarm::testing
