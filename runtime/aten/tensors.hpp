// Tensors made straight from layouts, without the dispatcher.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/device.hpp"
#include "runtime/plan/layout.hpp"

namespace fxfarm::runtime {

at::ScalarType scalar_type(ir::DType dtype);

inline at::Device torch_device(const Device& device) {
  return {device.kind() == ir::Device::cpu ? at::kCPU : at::kCUDA, static_cast<at::DeviceIndex>(device.index())};
}

/// A storage that must not outlive the memory.
c10::Storage borrowed_storage(void* memory, std::int64_t bytes, const Device& device);
/// With no sizes yet.
at::Tensor tensor_in(c10::Storage storage, caffe2::TypeMeta dtype);

at::Tensor tensor_in(c10::Storage storage, const Layout& layout, std::int64_t byte_offset = 0);
/// Uninitialised.
at::Tensor new_tensor(const Layout& layout, const Device& device);

/// Makes a write to either show in the version of both, which is how autograd notices a stale saved tensor.
void share_version(const at::Tensor& view, const at::Tensor& base);
/// The same memory and version, with no autograd history.
at::Tensor bare_alias(const at::Tensor& tensor);
/// A copy with the same strides.
at::Tensor own_copy(const at::Tensor& tensor);
/// The bytes of its `address_range`.
at::Tensor bytes_of(const at::Tensor& tensor);
at::Tensor copy_in_layout(const at::Tensor& tensor, const Layout& layout, const Device& device);

/// False for a Python subclass that dispatches, and for the wrappers of functorch.
bool is_ordinary(const at::Tensor& tensor);
/// Whether the bytes in its storage are its values, so that a kernel can read them.
bool is_plain_memory(const at::Tensor& tensor);
/// The addresses from its first element to the end of its last. They are equal if it is empty or has no storage.
std::pair<const char*, const char*> address_range(const at::Tensor& tensor);

/// As in "float32[2, 3]".
std::string describe(const at::Tensor& tensor);
std::string describe(const Layout& layout, const Device& device);

}  // namespace fxfarm::runtime
