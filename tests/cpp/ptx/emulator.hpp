// Runs PTX text on the CPU, and holds it to the rules that a GPU would punish only now and then.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace fxfarm::testing::ptx {

/// The text is no PTX that the emulator knows, or a kernel has broken a rule. The message names the line.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A kernel has called `__assertfail`. The message is the kernel's.
struct AssertionFailed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Dim3 {
  std::uint32_t x = 1, y = 1, z = 1;
};

/// Global memory is this process's own, at the same addresses.
struct Allocation {
  std::uintptr_t begin = 0, end = 0;
};

struct Launch {
  Dim3 grid, block;
  /// As `cuLaunchKernel` takes them: a pointer to each parameter's bytes.
  std::span<const void* const> parameters;
  /// The allocation that holds an address, or an empty one.
  std::function<Allocation(std::uintptr_t address)> allocation_at;
  /// Runs the last block and the last warp first. A result must not depend on it.
  bool backwards = false;
};

/// What a launch asked of global memory.
struct Traffic {
  /// Loads and stores, counting one for a whole warp.
  std::int64_t requests = 0;
  /// The distinct bytes of each request, and the 32-byte sectors that they lie in.
  std::int64_t bytes = 0, sectors = 0;
};

class Module {
 public:
  explicit Module(std::string_view text);
  ~Module();
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  bool has_entry(std::string_view name) const;
  std::vector<std::size_t> parameter_sizes(std::string_view entry) const;
  /// Several threads may call it at once.
  Traffic run(std::string_view entry, const Launch& launch) const;

 private:
  struct Parsed;
  std::unique_ptr<Parsed> parsed_;
};

}  // namespace fxfarm::testing::ptx
