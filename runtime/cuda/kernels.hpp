// An artifact's kernels on one GPU.
#pragma once

#include <atomic>
#include <deque>

#include "runtime/cuda/driver.hpp"
#include "runtime/device.hpp"

namespace fxfarm::runtime::cuda {

/// The driver compiles an entry when it is first launched, so the forms that no call needs cost nothing.
class Kernels {
 public:
  /// The artifact must outlive this, but for its library.
  Kernels(const ir::Artifact& artifact, const Device& device);

  const Device& device() const { return device_; }
  const ir::KernelEntry& kernel(std::int32_t number) const { return kernels_[number]; }
  /// The device must be current.
  Function* function(std::int32_t kernel, std::size_t form, std::size_t grid) const;

 private:
  struct Entry {
    std::string name;
    std::string_view text;
    mutable std::atomic<Function*> function = nullptr;
  };

  const Device& device_;
  std::span<const ir::KernelEntry> kernels_;
  std::string library_;
  std::string_view header_;
  std::deque<Entry> entries_;
  /// By kernel and form, the place of its first grid among the entries.
  std::vector<std::vector<std::size_t>> firsts_;
};

/// Launches on `stream`, whose device must be current. The calls of a batch that share a form are one launch.
class StreamQueue : public Queue {
 public:
  StreamQueue(const Kernels& kernels, Stream* stream) : kernels_(kernels), stream_(stream) {}

  Failure launch(const Launch& launch) override;

 private:
  struct Calls {
    std::int32_t kernel = 0;
    std::size_t form = 0;
    std::int64_t count = 0;
    /// Of the first grid, in all calls and in the largest.
    std::int64_t all_blocks = 0, most_blocks = 0;
    std::vector<std::int64_t> words;
  };

  void launch_alone(const Launch& launch, std::size_t form);
  void add_to_batch(const Launch& launch, std::size_t form);
  void flush(Calls& calls) const;

  const Kernels& kernels_;
  Stream* stream_;
  std::vector<std::int64_t> words_;
  std::vector<Calls> waiting_;
};

}  // namespace fxfarm::runtime::cuda
