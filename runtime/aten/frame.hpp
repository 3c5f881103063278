// The values of one run of a plan. A value that only kernels touch is an address, and never becomes a tensor.
#pragma once

#include <ATen/core/ivalue.h>

#include "runtime/aten/tensors.hpp"
#include "runtime/plan/schedule.hpp"

namespace fxfarm::runtime {

/// Tensors, Python's numbers and None.
using Values = std::vector<c10::IValue>;

/// What happens to a tensor whose sizes or dtype are not those of its type.
enum class Misfit : char {
  reject,
  /// ATen may still use it, but no kernel or view. PyTorch's shape rules misstate some ops' private workspaces.
  quarantine,
};

const Device& device_of(const ir::Type& type, const Device& of_plan);

class Frame {
 public:
  Frame(const ir::Plan& plan, const Schedule& schedule, Symbols& symbols, const Device& device);

  const ir::Plan& plan() const { return plan_; }
  /// That on which a value of the plan lies.
  const Device& device_of(ir::ValueId id) const { return runtime::device_of(plan_.types[id], device_); }
  const Symbols& symbols() const { return symbols_; }
  const ValueFacts& facts(ir::ValueId id) const { return schedule_.values[id]; }
  const Layout& layout(ir::ValueId id);

  /// Takes values from outside: binds symbols, checks each against its type, and gives it the layout of its type.
  /// `source` names them in errors.
  void accept(std::span<const ir::ValueId> ids, std::span<c10::IValue> values, Misfit misfit, std::string_view source);
  /// Needs the inputs' symbols.
  void reserve_arena();
  void allocate(const ir::Step& step);
  void view(ir::ValueId id, ir::ValueId base);
  /// Takes a tensor that is known to have the layout of its type.
  void hold(ir::ValueId id, at::Tensor tensor);
  void drop(ir::ValueId id) { slots_[id].tensor.reset(); }

  /// The value's first element, if `bytes` from there on lie inside its memory; else throws an `invalid` error.
  void* address(ir::ValueId id, std::int64_t bytes, std::string_view reader) {
    const Slot& slot = slots_[id];
    if (C10_UNLIKELY(!slot.contains(bytes))) check_overrun(id, bytes, reader);
    return slot.memory + slot.position;
  }
  const at::Tensor& tensor(ir::ValueId id);
  /// The value of a reference, a number or None.
  c10::IValue value(const ir::Arg& arg);

 private:
  struct Slot {
    char* memory = nullptr;
    std::int64_t capacity = 0;
    /// Of the first element, in bytes.
    std::int64_t position = 0;
    at::Tensor tensor;

    bool contains(std::int64_t bytes) const { return bytes <= 0 || (position >= 0 && bytes <= capacity - position); }
  };

  void bind_symbols(const ir::Type& type, const c10::IValue& value);
  /// Returns false on a misfit, which it holds in quarantine.
  bool accept_tensor(ir::ValueId id, at::Tensor tensor);
  void check_overrun(ir::ValueId id, std::int64_t bytes, std::string_view reader);

  const ir::Plan& plan_;
  const Schedule& schedule_;
  Symbols& symbols_;
  const Device& device_;
  Buffer arena_{nullptr, nullptr};
  /// Where each block starts, and where the last one ends.
  c10::SmallVector<std::int64_t, 4> block_starts_;
  std::vector<Slot> slots_;
  std::vector<std::optional<Layout>> symbolic_layouts_;
};

/// The value of a bool, an integer, a double or an expression.
c10::IValue number_value(const ir::Arg& arg, Extents symbols);

}  // namespace fxfarm::runtime
