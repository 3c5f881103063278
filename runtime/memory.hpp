// Memory for arenas, outputs and saved tensors. Large buffers come from pages that stay mapped between calls, since
// faulting in a fresh page costs more than most kernels spend on it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "ir/plan/plan.hpp"

namespace fxfarm::runtime {

using ir::buffer_alignment;

constexpr std::int64_t aligned_size(std::int64_t bytes) {
  return (bytes + buffer_alignment - 1) / buffer_alignment * buffer_alignment;
}

using Buffer = std::unique_ptr<void, void (*)(void*)>;

/// Uninitialised and aligned; null for no bytes. Any thread may free it. Throws `std::bad_alloc`.
Buffer allocate(std::int64_t bytes);

/// Gives the pages that no buffer uses back to the system. Those that stay idle go back unasked.
void release_idle_memory();

/// `ir::KernelContext::scratch`.
void* thread_scratch(std::int64_t area, std::int64_t bytes) noexcept;

}  // namespace fxfarm::runtime
