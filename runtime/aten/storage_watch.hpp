// Tells whether a storage may have been written to. Version counters miss much: fused optimizers, batch norm, `.data`
// and inference tensors. But whatever writes first asks the storage for a mutable address, which c10 lets us see.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

namespace fxfarm::runtime {

/// False where something can write without asking: to memory that PyTorch did not allocate for the storage, as with
/// `from_numpy`, a mapped file or `share_memory_`, and to memory that a NumPy array may be showing. With PyTorch 2.11
/// it is always false.
bool can_watch(const at::Tensor& tensor);

/// Any number of watches may be on one storage. None keeps its memory alive.
class StorageWatch {
 public:
  /// It is not quiet until it is restarted.
  explicit StorageWatch(const at::Tensor& tensor);

  bool is_on(const at::Tensor& tensor) const;
  bool has_expired() const;
  /// Whether nothing has asked for a mutable address since `restart`. Never, if the storage could not be watched then.
  /// Both take a tensor that the watch is on.
  bool is_quiet(const at::Tensor& tensor) const;
  void restart(const at::Tensor& tensor);

  struct Requests;

 private:
  std::shared_ptr<Requests> requests_;
  std::optional<std::uint64_t> seen_;
};

}  // namespace fxfarm::runtime
