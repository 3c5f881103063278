// Compiles a kernel to PTX, and launches that on the emulator as the runtime would on a GPU.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "harness/array.hpp"
#include "ir/loops/grids.hpp"
#include "ir/loops/kernel.hpp"
#include "ptx/emulator.hpp"

namespace fxfarm::testing {

class GpuRunner {
 public:
  struct Manner {
    /// Each buffer then starts one element past an address that suits any vector.
    bool misaligned = false;
    /// The last block and warp go first, and a grid has a third of the blocks that have work.
    bool backwards = false;
  };

  struct Outcome {
    /// As that of an `ir::KernelFunction`.
    int failures = 0;
    std::size_t form = 0;
    int grids = 0;
    ptx::Traffic traffic;
  };

  /// `edit` may change the PTX.
  explicit GpuRunner(const ir::Kernel& kernel, const std::function<void(std::string& text)>& edit = {});

  /// Throws a `ptx::Fault` if the kernel breaks a rule.
  Outcome run(std::vector<Array>& buffers, const std::vector<std::int64_t>& scalars, Manner manner) const;

 private:
  std::vector<ir::KernelBuffer> buffers_;
  std::vector<ir::KernelForm> forms_;
  std::unique_ptr<ptx::Module> module_;
};

}  // namespace fxfarm::testing
