// What the executor asks of a device: it allocates, loads and launches.
#pragma once

#include <memory>
#include <optional>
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
  /// A GPU reports its failures when it is next waited for.
  virtual Failure launch(const Launch& launch) = 0;
};

/// An artifact's machine code, loaded. Any number of threads may use it at once.
class Library {
 public:
  virtual ~Library() = default;
  /// The queue must not outlive this.
  virtual std::unique_ptr<Queue> new_queue() const = 0;
};

/// The CPU, or one GPU. Each lives as long as the process.
class Device {
 public:
  Device(ir::Device kind, int index) : kind_(kind), index_(index) {}
  virtual ~Device() = default;

  ir::Device kind() const { return kind_; }
  /// As PyTorch counts: -1 for the CPU.
  int index() const { return index_; }

  /// Uninitialised and aligned; null for no bytes. Any thread may free it. Throws if memory has run out.
  virtual Buffer allocate(std::int64_t bytes) const = 0;
  /// Gives the memory that no buffer uses back to the system, unless it is PyTorch's to keep.
  virtual void release_idle_memory() const {}
  /// Throws an `invalid` error if this device cannot run the code, or a kernel is missing from it.
  virtual std::unique_ptr<Library> load(const ir::Artifact& artifact) const = 0;
  /// The stream that this thread's work goes to, unless that work is being captured in a graph.
  virtual std::optional<std::int64_t> free_stream() const { return std::nullopt; }

 private:
  ir::Device kind_;
  int index_;
};

}  // namespace fxfarm::runtime
