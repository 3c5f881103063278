// Runs kernels on PyTorch's threads. Those of a batch run together, each on one thread.
#pragma once

#include "ir/loops/kernel_abi.hpp"
#include "runtime/device.hpp"

namespace fxfarm::runtime::cpu {

/// GNU OpenMP hangs in the child of a process that has used it. A kernel may use threads where eager would not, so
/// after any later fork kernels keep to the calling thread.
void watch_for_forks();

std::unique_ptr<Queue> queue_for(std::span<const ir::KernelFunction> kernels);

}  // namespace fxfarm::runtime::cpu
