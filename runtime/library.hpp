// An artifact's machine code, loaded from memory.
#pragma once

#include <memory>
#include <vector>

#include "ir/loops/kernel_abi.hpp"
#include "ir/plan/plan.hpp"

namespace fxfarm::runtime {

class Library {
 public:
  /// Throws an `invalid` error if this machine cannot run the code, or a kernel is missing from it.
  explicit Library(const ir::Artifact& artifact);

  ir::KernelFunction kernel(std::int32_t index) const { return kernels_[index]; }

 private:
  std::shared_ptr<void> handle_;
  std::vector<ir::KernelFunction> kernels_;
};

}  // namespace fxfarm::runtime
