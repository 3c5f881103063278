// Compiles a kernel for any target that this machine can run or emulate, and runs it.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "harness/array.hpp"
#include "harness/gpu.hpp"
#include "harness/memory.hpp"
#include "ir/arg.hpp"
#include "ir/loops/kernel.hpp"
#include "ir/target.hpp"

namespace fxfarm::testing {

/// Those that the processor runs, then aarch64.
std::vector<ir::Target> runnable_cpus();
/// The same, and then a GPU.
std::vector<ir::Target> runnable_targets();

class Runner {
 public:
  Runner(const ir::Kernel& kernel, ir::Target target);
  ~Runner();
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  /// Returns the kernel's result. Natively it runs twice: on one thread and on three, with a guard page before and
  /// then behind each buffer and scratch area. For a GPU it runs in both orders of threads. Throws unless both give
  /// the same bits.
  int run(std::vector<Array>& buffers, const std::vector<std::int64_t>& scalars = {}) const;

  /// A plain call, for a native target. Threads are started afresh for each parallel loop. A call on one thread is
  /// told of no extensions, so that `run` tries the code with them and without.
  int call(const std::vector<void*>& buffers, const std::vector<std::int64_t>& scalars = {}, int threads = 1) const;

  /// Null for a CPU.
  const GpuRunner* gpu() const { return gpu_ ? &*gpu_ : nullptr; }

  /// The most threads that one parallel loop of the last call used, or 0 if it had none.
  static int threads_used();

 private:
  int run_guarded(std::vector<Array>& buffers, const std::vector<std::int64_t>& scalars, int threads,
                  GuardedBytes::Side side) const;

  std::optional<GpuRunner> gpu_;
  ir::Bytes library_;
  std::unique_ptr<MemoryFile> file_;
  void* handle_ = nullptr;
  void* function_ = nullptr;
};

}  // namespace fxfarm::testing
