#include "runtime/executor/recording.hpp"

#include <algorithm>

namespace fxfarm::runtime {
namespace {

c10::Storage copy_of(const c10::Storage& memory) {
  return own_copy(tensor_in(memory, {ir::DType::uint8, {static_cast<std::int64_t>(memory.nbytes())}, {1}})).storage();
}

std::int64_t byte_offset_of(const at::Tensor& tensor) { return tensor.storage_offset() * tensor.element_size(); }

}  // namespace

Recording::Recording(const Values& inputs, const Copies& copies, const Recorder& recorder,
                     const std::function<Values(Values)>& run_steps)
    : inputs_(inputs.size()) {
  Values placed = inputs;
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    if (!has_memory(inputs[k])) continue;
    const at::Tensor& tensor = inputs[k].toTensor();
    if (copies.inputs[k]) {
      placed[k] = inputs_[k].copy = own_copy(tensor);
    } else {
      // Two inputs may share a storage now and not later, so each gets one of its own, which tells what an output
      // views.
      at::Tensor apart = tensor_in(Lender(tensor.storage()).lend(), tensor.dtype());
      apart.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
      placed[k] = std::move(apart);
      inputs_[k].address = address_range(tensor).first;
    }
  }
  Values outputs;
  launch_ = recorder([&] { outputs = run_steps(placed); });
  for (const c10::IValue& output : outputs) outputs_.push_back(describe(output, placed));
}

Recording::Output Recording::describe(const c10::IValue& value, const Values& inputs) {
  if (!has_memory(value)) return {.fixed = value};
  const at::Tensor& tensor = value.toTensor();
  Output output{.dtype = tensor.dtype(),
                .sizes = c10::DimVector(tensor.sizes()),
                .strides = c10::DimVector(tensor.strides()),
                .byte_offset = byte_offset_of(tensor)};
  const auto viewed = std::ranges::find_if(
      inputs, [&](const c10::IValue& input) { return has_memory(input) && input.toTensor().is_alias_of(tensor); });
  if (viewed != inputs.end()) {
    output.input = viewed - inputs.begin();
    output.byte_offset -= byte_offset_of(viewed->toTensor());
    return output;
  }
  const auto known =
      std::ranges::find_if(memories_, [&](const Lender& each) { return each.memory().is_alias_of(tensor.storage()); });
  output.memory = known - memories_.begin();
  if (known == memories_.end()) memories_.emplace_back(tensor.storage());
  return output;
}

bool Recording::check(const Values& inputs, Copies& copies) const {
  bool suits = true;
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    if (!has_memory(inputs[k]) || inputs_[k].copy.defined() ||
        address_range(inputs[k].toTensor()).first == inputs_[k].address)
      continue;
    suits = false;
    copies.inputs[k] = !is_lent(inputs[k].toTensor());
  }
  for (std::size_t k = 0; k < outputs_.size(); ++k) {
    const Output& output = outputs_[k];
    if (output.fixed || output.input || copies.outputs[k] || !memories_[output.memory].has_loans()) continue;
    suits = false;
    copies.outputs[k] = true;
  }
  return suits;
}

Values Recording::replay(const Values& inputs, const Copies& copies,
                         std::span<const std::int32_t> written_inputs) const {
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    if (inputs_[k].copy.defined()) bytes_of(inputs_[k].copy).copy_(bytes_of(inputs[k].toTensor()));
  }
  for (const Lender& lender : memories_) lender.await_borrowers();
  launch_();
  for (const std::int32_t k : written_inputs) {
    if (inputs_[k].copy.defined()) inputs[k].toTensor().copy_(inputs_[k].copy);
  }

  std::vector<c10::Storage> given(memories_.size());
  std::vector<at::Tensor> firsts(memories_.size());
  Values results;
  for (std::size_t k = 0; k < outputs_.size(); ++k) {
    const Output& output = outputs_[k];
    if (output.fixed) {
      results.push_back(*output.fixed);
      continue;
    }
    const at::Tensor* base = output.input ? &inputs[*output.input].toTensor() : nullptr;
    if (base == nullptr && !given[output.memory])
      given[output.memory] =
          copies.outputs[k] ? copy_of(memories_[output.memory].memory()) : memories_[output.memory].lend();
    const at::Tensor tensor = tensor_in(base != nullptr ? base->storage() : given[output.memory], output.dtype);
    const std::int64_t position = output.byte_offset + (base != nullptr ? byte_offset_of(*base) : 0);
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(output.sizes, output.strides, position / tensor.element_size());
    // Autograd must notice a write to an output in each saved tensor that shares its memory.
    if (base == nullptr && !firsts[output.memory].defined()) firsts[output.memory] = tensor;
    share_version(tensor, base != nullptr ? *base : firsts[output.memory]);
    results.emplace_back(tensor);
  }
  return results;
}

}  // namespace fxfarm::runtime
