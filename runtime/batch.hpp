// Independent kernels that wait to run together, each on one thread.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/loops/kernel_abi.hpp"

namespace fxfarm::runtime {

struct Launch {
  ir::KernelFunction function;
  std::span<void* const> buffers;
  std::span<const std::int64_t> scalars;
  /// How much memory it touches, which stands for its cost.
  std::int64_t bytes;
  const std::string* name;
};

class Batch {
 public:
  struct Failure {
    std::int32_t flags = 0;
    const std::string* kernel = nullptr;
  };

  bool empty() const { return members_.empty(); }
  /// Copies the arguments. The name must outlive the run.
  void add(const Launch& launch);
  /// Runs and forgets all members, and returns the failure of the first that failed.
  Failure run(const ir::KernelContext& context);

 private:
  struct Member {
    ir::KernelFunction function;
    std::size_t first_buffer, first_scalar;
    std::int64_t bytes_before;
    Failure failure;
  };

  void run_share(std::int64_t share, std::int64_t shares, const ir::KernelContext& context);

  std::vector<Member> members_;
  std::vector<void*> buffers_;
  std::vector<std::int64_t> scalars_;
  std::int64_t bytes_ = 0;
};

}  // namespace fxfarm::runtime
