// Wraps a few lines of PTX in a kernel, and runs them.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "ptx/emulator.hpp"

namespace fxfarm::testing::ptx {

/// The kernel `k` has the registers %p, %h (16 bits), %r (32) and %d (64), ten of each.
/// %t is the thread's index, %b the block's, %data the one allocation, and %own the thread's word in it.
struct TestKernel {
  std::string body;
  std::string declarations = {};
  std::string attributes = {};
  Dim3 grid = {}, block = {64};
  bool backwards = false;

  std::string text() const;
};

struct Outcome {
  alignas(32) std::array<std::uint32_t, 1024> words{};
  Traffic traffic;
};

Outcome run(const TestKernel& kernel);

/// The message of the `Fault`, or "no fault".
std::string fault_of(const TestKernel& kernel);

/// What one thread's instructions leave in %p0, %h0, %r0 or %d0, whichever they name last.
std::uint64_t result_of(std::string_view instructions);

}  // namespace fxfarm::testing::ptx
