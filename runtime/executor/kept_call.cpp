#include "runtime/executor/kept_call.hpp"

#include <ATen/Context.h>
#include <ATen/SavedTensorHooks.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty_strided.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <atomic>
#include <unordered_set>

namespace fxfarm::runtime {
namespace {

/// An input up to this size is always kept, or copied if it is written. That covers a norm's statistics and the
/// vectors of a spectral norm, and a copy takes a few microseconds.
constexpr std::int64_t small_bytes = 128 << 10;
/// Larger inputs may add this fraction to the saved tensors, which lets a whole model keep its batch.
constexpr std::int64_t saved_bytes_per_kept_byte = 8;
/// How far to look into the history of the inputs, which an ordinary step may pay for on each call.
constexpr std::size_t nodes_to_search = 128;

std::atomic<bool> keeps_all_inputs = false;
DataTest is_data = [](const at::Tensor&) { return false; };

/// Ordinary training asks only for the gradients of parameters. A gradient penalty asks for that of its data.
bool follow_from_data(std::span<const c10::IValue> arguments) {
  if (at::SavedTensorDefaultHooks::get_hooks()) return false;
  std::vector<const torch::autograd::Node*> pending;
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensor() || !argument.toTensor().requires_grad()) continue;
    if (const auto& node = argument.toTensor().grad_fn()) {
      pending.push_back(node.get());
    } else if (is_data(argument.toTensor())) {
      return true;
    }
  }
  std::unordered_set<const torch::autograd::Node*> seen;
  while (!pending.empty() && seen.size() < nodes_to_search) {
    const torch::autograd::Node* node = pending.back();
    pending.pop_back();
    if (node->num_outputs() == 0) {
      const auto* leaf = dynamic_cast<const torch::autograd::AccumulateGrad*>(node);
      if (leaf != nullptr && is_data(leaf->variable)) return true;
    } else if (seen.insert(node).second) {
      for (const torch::autograd::Edge& edge : node->next_edges()) {
        if (edge.is_valid()) pending.push_back(edge.function.get());
      }
    }
  }
  return false;
}

bool may_draw(const ir::Step& step) {
  if (std::ranges::any_of(step.regions, [](const ir::Plan& region) { return runtime::may_draw(region); })) return true;
  if (step.kind != ir::StepKind::call) return false;
  constexpr std::string_view aten = "aten.";
  if (!step.op.starts_with(aten)) return true;
  const std::size_t dot = step.op.rfind('.');
  const std::string overload = step.op.substr(dot + 1);
  const auto op = c10::Dispatcher::singleton().findSchema(
      {"aten::" + step.op.substr(aten.size(), dot - aten.size()), overload == "default" ? "" : overload});
  return !op || op->hasTag(at::Tag::nondeterministic_seeded);
}

}  // namespace

bool keep_all_inputs(bool keeps) { return keeps_all_inputs.exchange(keeps); }

void tell_data_by(DataTest test) { is_data = test; }

bool may_draw(const ir::Plan& plan) {
  return std::ranges::any_of(plan.steps, [](const ir::Step& step) { return may_draw(step); });
}

KeptCall::Memory::Memory(const at::Tensor& tensor)
    : storage(tensor.storage().getWeakStorageImpl()),
      offset(tensor.storage_offset()),
      bytes(static_cast<std::int64_t>(tensor.storage().nbytes())),
      dtype(tensor.dtype()),
      device(tensor.device()) {
  shape.set_sizes(tensor.sizes());
  shape.set_strides(tensor.strides());
}

void KeptCall::Argument::refer_to(const at::Tensor& tensor, bool keeps) {
  if (!is_plain_memory(tensor)) {
    value = bare_alias(tensor);
  } else if (memory.emplace(tensor); keeps || memory->bytes <= small_bytes) {
    memory->kept = memory->storage.lock();
  }
  version = tensor.unsafeGetTensorImpl()->version_counter();
  if (version.enabled()) version_then = version.current_version();
}

KeptCall::KeptCall(std::span<const c10::IValue> arguments, const ir::Convention& convention, bool draws, bool keeps_all,
                   const Device& device)
    : arguments_(arguments.size()) {
  keeps_all |= keeps_all_inputs.load(std::memory_order_relaxed);
  std::optional<bool> follows_from_data;
  const auto has_data = [&] {
    if (!follows_from_data) follows_from_data = follow_from_data(arguments);
    return *follows_from_data;
  };
  for (const ir::Mutation& mutation : convention.mutations) arguments_[mutation.input].is_overwritten = true;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    Argument& argument = arguments_[i];
    if (!arguments[i].isTensor()) {
      argument.value = arguments[i];
      continue;
    }
    const at::Tensor& tensor = arguments[i].toTensor();
    argument.requires_grad = tensor.requires_grad();
    argument.is_leaf = tensor.is_leaf();
    if (argument.is_overwritten && is_plain_memory(tensor)) {
      const auto [first, last] = address_range(tensor);
      const bool is_small = last - first <= small_bytes;
      // On a GPU even a small copy is a launch, and each batch norm would need three.
      if (keeps_all || (is_small && tensor.is_cpu()) || ((is_small || argument.requires_grad) && has_data())) {
        argument.is_overwritten = false;
        argument.refer_to(own_copy(tensor), /*keeps=*/true);
        continue;
      }
    }
    argument.refer_to(tensor, keeps_all);
    // Autograd keeps a leaf that requires a gradient.
    keeps_less_than_it_might_ |=
        argument.memory && !argument.memory->kept && !(argument.is_leaf && argument.requires_grad);
  }
  // A generator cannot be copied while a CUDA graph is captured.
  if (draws && (device.kind() == ir::Device::cpu || device.free_stream())) {
    const auto keep = [&](at::Generator current) {
      const std::scoped_lock lock(current.mutex());
      generators_.push_back(current.clone());
    };
    keep(at::globalContext().defaultGenerator(at::kCPU));
    if (device.kind() != ir::Device::cpu) keep(at::globalContext().defaultGenerator(torch_device(device)));
  }
}

void KeptCall::keep_beside(std::span<const c10::IValue> saved_values, std::span<const c10::IValue> arguments) {
  // Hooks are there to take what is saved out of memory.
  if (!keeps_less_than_it_might_ || at::SavedTensorDefaultHooks::get_hooks()) return;
  std::int64_t room = 0;
  for (const c10::IValue& value : saved_values) {
    if (!value.isTensor() || !value.toTensor().has_storage()) continue;
    room += static_cast<std::int64_t>(value.toTensor().storage().nbytes()) / saved_bytes_per_kept_byte;
  }
  // Frozen weights are leaves too. They stay alive anyway, and must not take the room of an activation.
  for (const bool leaves : {false, true}) {
    for (Argument& argument : arguments_) {
      std::optional<Memory>& memory = argument.memory;
      if (argument.is_leaf != leaves || (leaves && argument.requires_grad) || argument.is_overwritten) continue;
      if (!memory || memory->kept || memory->bytes > room) continue;
      room -= memory->bytes;
      memory->kept = memory->storage.lock();
    }
  }

  const auto may_get_lost = [&](const Argument& argument) {
    if (!argument.memory || argument.memory->kept || (argument.is_leaf && argument.requires_grad)) return false;
    return std::ranges::none_of(saved_values, [&](const c10::IValue& value) {
      return value.isTensor() && value.toTensor().has_storage() &&
             value.toTensor().storage().unsafeGetStorageImpl() == argument.memory->storage._unsafe_get_target();
    });
  };
  if (std::ranges::any_of(arguments_, may_get_lost) && follow_from_data(arguments)) *this = pinned();
}

KeptCall KeptCall::pinned() const {
  KeptCall copy = *this;
  for (Argument& argument : copy.arguments_) {
    if (argument.memory) argument.memory->kept = argument.memory->storage.lock();
  }
  return copy;
}

KeptCall::Arguments KeptCall::arguments() const {
  Arguments found;
  for (std::int32_t i = 0; const Argument& argument : arguments_) {
    bool is_lost = argument.is_overwritten ||
                   (argument.version.enabled() && argument.version.current_version() != argument.version_then);
    c10::IValue& value = found.values.emplace_back(argument.value);
    if (const std::optional<Memory>& memory = argument.memory) {
      const c10::IntArrayRef sizes = memory->shape.sizes_arrayref(), strides = memory->shape.strides_arrayref();
      c10::intrusive_ptr<c10::StorageImpl> storage = memory->storage.lock();
      is_lost |= !storage || std::cmp_less(storage->nbytes(), memory->bytes);
      at::Tensor tensor;
      if (is_lost) {
        tensor = at::empty_strided(sizes, strides, at::TensorOptions(memory->dtype).device(memory->device)).zero_();
      } else {
        tensor = tensor_in(c10::Storage(std::move(storage)), memory->dtype);
        tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, memory->offset);
      }
      value = std::move(tensor);
    }
    if (argument.requires_grad) found.tracked.push_back(i);
    if (is_lost) found.lost.push_back(i);
    ++i;
  }
  return found;
}

}  // namespace fxfarm::runtime
