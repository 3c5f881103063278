// What the executor asks of a device: it allocates, loads and launches.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "ir/plan/plan.hpp"

namespace fxfarm::runtime {

using Buffer = std::unique_ptr<void, void (*)(void*)>;

constexpr std::int64_t aligned_size(std::int64_t bytes) {
  return (bytes + ir::buffer_alignment - 1) / ir::buffer_alignment * ir::buffer_alignment;
}

struct Launch {
  /// Into `ir::Artifact::kernels`.
  std::int32_t kernel;
  std::span<void* const> buffers;
  std::span<const std::int64_t> scalars;
  /// How much memory it touches, which stands for its cost.
  std::int64_t bytes;
  /// As `ir::Step::joins_next`.
  bool joins_next;
  /// It must outlive the queue.
  const std::string* name;
};

struct Failure {
  /// The bits of `ir::KernelFailure`. None is success.
  std::int32_t flags = 0;
  const std::string* kernel = nullptr;
};

/// The kernels of one run of a plan, on one thread.
class Queue {
 public:
  virtual ~Queue() = default;
  /// A kernel that joins the next may wait for it. The last of such a batch gives the failure of the first that failed.
  virtual Failure launch(const Launch& launch) = 0;
};

/// An artifact's machine code, loaded. Any number of threads may use it at once.
class Library {
 public:
  virtual ~Library() = default;
  /// The queue must not outlive this.
  virtual std::unique_ptr<Queue> new_queue() const = 0;
};

struct Device {
  /// Uninitialised and aligned; null for no bytes. Any thread may free it. Throws `std::bad_alloc`.
  Buffer (*allocate)(std::int64_t bytes);
  /// Gives the memory that no buffer uses back to the system.
  void (*release_idle_memory)();
  /// Throws an `invalid` error if this machine cannot run the code, or a kernel is missing from it.
  std::unique_ptr<Library> (*load)(const ir::Artifact& artifact);
};

}  // namespace fxfarm::runtime
