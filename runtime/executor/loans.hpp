// Memory that stays with its owner, who hands it out again and again as if it were fresh.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

namespace fxfarm::runtime {

/// Whether the tensor lies in such memory, and so has the same address each time.
bool is_lent(const at::Tensor& tensor);

class Lender {
 public:
  explicit Lender(c10::Storage memory);

  const c10::Storage& memory() const;
  /// The memory outlives the loan, whatever becomes of the storage that is returned.
  c10::Storage lend() const;
  bool has_loans() const { return shared_.use_count() > 1; }
  /// Makes the current stream wait for those that `record_stream` has named for a loan, as the allocator would before
  /// it reused the memory.
  void await_borrowers() const;

  struct Shared;

 private:
  std::shared_ptr<Shared> shared_;
};

}  // namespace fxfarm::runtime
