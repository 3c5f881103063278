#include "runtime/executor/loans.hpp"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/library.h>

#include <mutex>
#include <unordered_set>

#include "runtime/aten/tensors.hpp"

namespace fxfarm::runtime {

struct Lender::Shared {
  explicit Shared(c10::Storage lent) : memory(std::move(lent)) {}

  const c10::Storage memory;
  std::mutex mutex;
  std::unordered_set<c10::Stream> borrowers;
};

namespace {

using Loan = std::shared_ptr<Lender::Shared>;

void end_loan(void* loan) { delete static_cast<Loan*>(loan); }

/// The allocator ignores a pointer that is not its own, so it is told of the memory behind a loan.
void record_stream(c10::DispatchKeySet keys, at::Tensor& tensor, c10::Stream stream) {
  static const auto op =
      c10::Dispatcher::singleton().findSchemaOrThrow("aten::record_stream", "").typed<void(at::Tensor&, c10::Stream)>();
  at::Tensor owned = tensor;
  while (is_lent(owned)) {
    Lender::Shared& shared = **static_cast<Loan*>(owned.storage().data_ptr().get_context());
    const std::scoped_lock lock(shared.mutex);
    shared.borrowers.insert(stream);
    owned = tensor_in(shared.memory, tensor.dtype());
  }
  op.redispatch(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect), owned,
                stream);
}

void watch_record_stream() {
  [[maybe_unused]] static const torch::Library* const library = [] {
    auto* made = new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
    made->impl("record_stream", TORCH_FN(record_stream));
    return made;
  }();
}

}  // namespace

bool is_lent(const at::Tensor& tensor) {
  return tensor.has_storage() && tensor.storage().data_ptr().get_deleter() == end_loan;
}

Lender::Lender(c10::Storage memory) : shared_(std::make_shared<Shared>(std::move(memory))) { watch_record_stream(); }

const c10::Storage& Lender::memory() const { return shared_->memory; }

c10::Storage Lender::lend() const {
  const c10::Storage& own = memory();
  c10::DataPtr pointer(own.mutable_data(), new Loan(shared_), end_loan, own.device());
  return {c10::Storage::use_byte_size_t(), own.nbytes(), std::move(pointer), c10::GetAllocator(own.device_type()),
          /*resizable=*/true};
}

void Lender::await_borrowers() const {
  const std::scoped_lock lock(shared_->mutex);
  for (const c10::Stream& borrower : shared_->borrowers) {
    c10::Event done(borrower.device_type());
    done.record(borrower);
    done.block(c10::impl::VirtualGuardImpl(memory().device_type()).getStream(memory().device()));
  }
  shared_->borrowers.clear();
}

}  // namespace fxfarm::runtime
