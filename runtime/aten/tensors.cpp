#include "runtime/aten/tensors.hpp"

#include <cstring>

#include "runtime/cpu/device.hpp"
#include "runtime/cuda/device.hpp"

namespace fxfarm::runtime {
namespace {

std::string describe(at::ScalarType dtype, c10::IntArrayRef sizes, at::Device device) {
  return c10::str(c10::getDtypeNames(dtype).first, sizes, device.is_cpu() ? "" : " on " + device.str());
}

c10::Storage new_storage(std::int64_t bytes, const Device& device) {
  Buffer buffer = device.allocate(bytes);
  void* memory = buffer.release();
  const at::Device place = torch_device(device);
  return {c10::Storage::use_byte_size_t(), static_cast<std::size_t>(bytes),
          c10::DataPtr(memory, memory, buffer.get_deleter(), place), c10::GetAllocator(place.type()),
          /*resizable=*/true};
}

}  // namespace

at::ScalarType scalar_type(ir::DType dtype) {
  using enum at::ScalarType;
  // In the order of ir::DType.
  static constexpr std::array types{Float,
                                    Double,
                                    Half,
                                    BFloat16,
                                    Bool,
                                    Byte,
                                    Char,
                                    Short,
                                    Int,
                                    Long,
                                    UInt16,
                                    UInt32,
                                    UInt64,
                                    ComplexHalf,
                                    ComplexFloat,
                                    ComplexDouble,
                                    Float8_e4m3fn,
                                    Float8_e5m2,
                                    Float8_e4m3fnuz,
                                    Float8_e5m2fnuz,
                                    Float8_e8m0fnu};
  static_assert(types.size() == ir::spellings_of<ir::DType>.size());
  return types[static_cast<std::size_t>(dtype)];
}

c10::Storage borrowed_storage(void* memory, std::int64_t bytes, const Device& device) {
  return {c10::Storage::use_byte_size_t(), static_cast<std::size_t>(bytes), c10::DataPtr(memory, torch_device(device))};
}

at::Tensor tensor_in(c10::Storage storage, caffe2::TypeMeta dtype) {
  const c10::DispatchKeySet keys(storage.device_type() == at::kCPU ? c10::DispatchKey::CPU : c10::DispatchKey::CUDA);
  return at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, dtype);
}

at::Tensor tensor_in(c10::Storage storage, const Layout& layout, std::int64_t byte_offset) {
  const auto dtype = caffe2::TypeMeta::fromScalarType(scalar_type(layout.dtype));
  at::Tensor tensor = tensor_in(std::move(storage), dtype);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(layout.sizes, layout.strides, byte_offset / dtype.itemsize());
  return tensor;
}

at::Tensor new_tensor(const Layout& layout, const Device& device) {
  return tensor_in(new_storage(layout.bytes, device), layout);
}

void share_version(const at::Tensor& view, const at::Tensor& base) {
  if (view.is_inference() || base.is_inference()) return;
  view.unsafeGetTensorImpl()->set_version_counter(base.unsafeGetTensorImpl()->version_counter());
}

at::Tensor bare_alias(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  return at::Tensor(impl.shallow_copy_and_detach(impl.version_counter(), /*allow_tensor_metadata_change=*/true));
}

at::Tensor bytes_of(const at::Tensor& tensor) {
  const auto [first, last] = address_range(tensor);
  return tensor_in(tensor.storage(), {ir::DType::uint8, {last - first}, {1}},
                   tensor.storage_offset() * tensor.element_size());
}

at::Tensor own_copy(const at::Tensor& tensor) {
  if (!is_plain_memory(tensor)) return tensor.clone();
  const auto [first, last] = address_range(tensor);
  c10::Storage storage = new_storage(last - first, tensor.is_cpu() ? cpu::device() : cuda::device(tensor.get_device()));
  if (first != last && tensor.is_cpu()) {
    std::memcpy(storage.mutable_data(), first, last - first);
  } else if (first != last) {
    tensor_in(storage, {ir::DType::uint8, {last - first}, {1}}).copy_(bytes_of(tensor));
  }
  at::Tensor copy = tensor_in(std::move(storage), tensor.dtype());
  copy.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides());
  return copy;
}

at::Tensor copy_in_layout(const at::Tensor& tensor, const Layout& layout, const Device& device) {
  const at::Tensor copy = new_tensor(layout, device);
  at::Tensor target = copy;
  at::Tensor source = tensor;
  for (std::int64_t dim = 0; dim < copy.dim(); ++dim) {
    if (layout.strides[dim] != 0 || layout.sizes[dim] < 2) continue;
    target = target.narrow(dim, 0, 1);  // ATen refuses to write an expanded tensor.
    source = source.narrow(dim, 0, 1);
  }
  target.copy_(source);
  return copy;
}

bool is_ordinary(const at::Tensor& tensor) {
  using enum c10::DispatchKey;
  constexpr c10::DispatchKeySet wrapped{Python, Functionalize, FuncTorchBatched, FuncTorchGradWrapper, Batched};
  return !tensor.key_set().has_any(wrapped);
}

bool is_plain_memory(const at::Tensor& tensor) {
  using enum c10::DispatchKey;
  constexpr c10::DispatchKeySet lazy{Conjugate, Negative, ZeroTensor};
  return (tensor.key_set().has(CPU) || tensor.key_set().has(CUDA)) && !tensor.key_set().has_any(lazy) &&
         is_ordinary(tensor) && tensor.has_storage();
}

std::pair<const char*, const char*> address_range(const at::Tensor& tensor) {
  if (!tensor.has_storage() || tensor.storage().data() == nullptr) return {};
  const std::int64_t element_bytes = tensor.element_size();
  const char* first = static_cast<const char*>(tensor.storage().data()) + tensor.storage_offset() * element_bytes;
  return {first, first + bytes_spanned(tensor.sizes(), tensor.strides(), element_bytes)};
}

std::string describe(const at::Tensor& tensor) {
  if (!tensor.defined()) return "no tensor";
  return describe(tensor.scalar_type(), tensor.sizes(), tensor.device());
}

std::string describe(const Layout& layout, const Device& device) {
  return describe(scalar_type(layout.dtype), layout.sizes, torch_device(device));
}

}  // namespace fxfarm::runtime
