#include "runtime/cuda/device.hpp"

#include <c10/core/Allocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <map>
#include <mutex>

#include "ir/error.hpp"
#include "runtime/cuda/kernels.hpp"

namespace fxfarm::runtime::cuda {
namespace {

c10::Device in_torch(const Device& device) { return {c10::kCUDA, static_cast<c10::DeviceIndex>(device.index())}; }

c10::Stream current_stream(const Device& device) {
  return c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(in_torch(device));
}

/// Makes a device current, for PyTorch and for the driver.
class Visit {
 public:
  explicit Visit(const Device& device) : guard_(in_torch(device)) { ensure_context(device.index()); }

 private:
  c10::DeviceGuard guard_;
};

/// The device stays current for the whole run, so that a factory of ATen uses it too.
class DeviceQueue final : Visit, public StreamQueue {
 public:
  explicit DeviceQueue(const Kernels& kernels)
      : Visit(kernels.device()),
        StreamQueue(kernels, static_cast<Stream*>(current_stream(kernels.device()).native_handle())) {}
};

class Modules final : public Library {
 public:
  Modules(const ir::Artifact& artifact, const Device& device) : kernels_(artifact, device) {}

  std::unique_ptr<Queue> new_queue() const override { return std::make_unique<DeviceQueue>(kernels_); }

 private:
  Kernels kernels_;
};

class Gpu final : public Device {
 public:
  explicit Gpu(int index) : Device(ir::Device::cuda, index) {}

  Buffer allocate(std::int64_t bytes) const override {
    if (bytes <= 0) return {nullptr, [](void*) {}};
    const c10::DeviceGuard guard(in_torch(*this));
    c10::Allocator& allocator = *c10::GetAllocator(c10::kCUDA);
    return {allocator.raw_allocate(bytes), allocator.raw_deleter()};
  }

  std::unique_ptr<Library> load(const ir::Artifact& artifact) const override {
    const ir::TargetInfo& wanted = ir::info(artifact.target);
    const int capability = capability_of(index());
    if (wanted.device != kind() || wanted.capability > capability) {
      throw ir::Error(ir::ErrorKind::invalid, c10::str("the kernels are built for ", ir::dashed_name(artifact.target),
                                                       ", and this GPU is sm_", capability));
    }
    return std::make_unique<Modules>(artifact, *this);
  }

  std::optional<std::int64_t> free_stream() const override {
    const Visit visit(*this);
    const c10::Stream stream = current_stream(*this);
    return is_capturing(static_cast<Stream*>(stream.native_handle())) ? std::nullopt : std::optional(stream.id());
  }
};

}  // namespace

const Device& device(int index) {
  static auto& mutex = *new std::mutex;
  static auto& gpus = *new std::map<int, Gpu>;  // Graphs may outlive the statics.
  const std::scoped_lock lock(mutex);
  return gpus.try_emplace(index, index).first->second;
}

}  // namespace fxfarm::runtime::cuda
