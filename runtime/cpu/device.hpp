// The CPU as a device.
#pragma once

#include "runtime/device.hpp"

namespace fxfarm::runtime::cpu {

/// Large buffers come from pages that stay mapped between calls, since faulting in a fresh page costs more than most
/// kernels spend on it. Those that stay idle go back unasked.
Buffer allocate(std::int64_t bytes);
void release_idle_memory();
std::unique_ptr<Library> load(const ir::Artifact& artifact);

const Device& device();

}  // namespace fxfarm::runtime::cpu
