// What a call keeps so that it can be repeated for a gradient of higher order: see docs/internals/higher-order.md.
#pragma once

#include <ATen/core/Generator.h>

#include "ir/plan/plan.hpp"
#include "runtime/aten/frame.hpp"

namespace fxfarm::runtime {

/// Whether calls keep all their inputs alive, whatever that costs. Returns the earlier setting.
bool keep_all_inputs(bool keeps);
/// Whether a leaf that requires a gradient is data, and no parameter. It is called without the GIL.
using DataTest = bool (*)(const at::Tensor& leaf);
/// Call it before any graph runs. Calls then keep all their inputs if one of those follows from data.
void tell_data_by(DataTest test);
/// Whether running the plan may advance the generator.
bool may_draw(const ir::Plan& plan);

/// A call's arguments as they were before it. It keeps alive only what costs little, and has weak references to the
/// rest.
class KeptCall {
 public:
  struct Arguments {
    Values values;
    /// The positions of those that required a gradient.
    std::vector<std::int32_t> tracked;
    /// Of those that have been freed or overwritten since. Zeros stand in for them.
    std::vector<std::int32_t> lost;
  };

  /// Make it before the call writes or draws.
  KeptCall(std::span<const c10::IValue> arguments, const ir::Convention& convention, bool draws, bool keeps_all,
           const Device& device);

  /// Keeps further arguments, as far as that adds little to what is saved anyway, or a replay is likely.
  void keep_beside(std::span<const c10::IValue> saved_values, std::span<const c10::IValue> arguments);
  /// A copy that keeps all that is still alive.
  KeptCall pinned() const;

  Arguments arguments() const;
  const std::vector<at::Generator>& generators() const { return generators_; }

 private:
  struct Memory {
    explicit Memory(const at::Tensor& tensor);

    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    c10::intrusive_ptr<c10::StorageImpl> kept;
    c10::impl::SizesAndStrides shape;
    std::int64_t offset;
    std::int64_t bytes;
    caffe2::TypeMeta dtype;
    at::Device device;
  };
  struct Argument {
    /// A number, or a tensor that is not plain memory.
    c10::IValue value;
    std::optional<Memory> memory;
    c10::VariableVersion version{c10::VariableVersion::DISABLED};
    std::uint32_t version_then = 0;
    bool requires_grad = false;
    bool is_leaf = true;
    bool is_overwritten = false;

    void refer_to(const at::Tensor& tensor, bool keeps);
  };

  std::vector<Argument> arguments_;
  std::vector<at::Generator> generators_;
  bool keeps_less_than_it_might_ = false;
};

}  // namespace fxfarm::runtime
