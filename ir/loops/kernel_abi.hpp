// How the runtime calls generated code. Kernels are freestanding: all that they need arrives through here.
#pragma once

#include <cstdint>

namespace fxfarm::ir {

/// Bits of a kernel's result. Zero is success.
enum KernelFailure : std::uint8_t { index_out_of_range = 1, division_by_zero = 2 };

struct KernelContext {
  using Body = void (*)(std::int64_t begin, std::int64_t end, void* closure);

  /// Splits [0, count) into at most `threads` runs of at least `grain`, and returns when all are done.
  void (*parallel_for)(std::int64_t count, std::int64_t grain, Body body, void* closure);
  /// The calling thread's scratch area number `area` (below `scratch_areas`), 64-byte aligned and at least `bytes`
  /// long. It stays valid until that thread asks for the same area again.
  void* (*scratch)(std::int64_t area, std::int64_t bytes);
  std::int64_t threads;
  /// The `Extension`s that the processor has.
  std::int64_t extensions;
};

inline constexpr int scratch_areas = 4;

/// Buffers are aligned to their element size only.
using KernelFunction = std::int32_t (*)(void* const* buffers, const std::int64_t* scalars, const KernelContext*);

}  // namespace fxfarm::ir
