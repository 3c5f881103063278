// Loads an artifact's machine code from memory, and runs it on PyTorch's threads.
#include <ATen/Parallel.h>
#include <c10/util/StringUtil.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <torch/csrc/stable/c/shim.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "ir/error.hpp"
#include "ir/extensions.hpp"
#include "ir/loops/kernel_abi.hpp"
#include "runtime/cpu/device.hpp"

namespace fxfarm::runtime::cpu {
namespace {

constexpr std::int64_t least_bytes_for_thread = 1 << 16;
/// A call costs about as much as touching this much.
constexpr std::int64_t bytes_for_call = 1 << 10;

/// GNU OpenMP hangs in the child of a process that has used it. A kernel may use threads where eager would not, so
/// after a fork kernels keep to the calling thread.
std::atomic<bool> forked = false;

void parallel_for(std::int64_t count, std::int64_t grain, ir::KernelContext::Body body, void* closure) {
  if (count <= 0) return;
  if (count <= grain || forked) return body(0, count, closure);
  // Unlike at::parallel_for, which is serial here without -fopenmp, this runs on PyTorch's own threads.
  torch_parallel_for(0, count, grain, body, closure);
}

void on_this_thread(std::int64_t count, std::int64_t /*grain*/, ir::KernelContext::Body body, void* closure) {
  if (count > 0) body(0, count, closure);
}

void* thread_scratch(std::int64_t area, std::int64_t bytes) noexcept {
  struct Area {
    Buffer buffer = allocate(0);
    std::int64_t bytes = 0;
  };
  thread_local std::array<Area, ir::scratch_areas> areas;
  Area& chosen = areas[area];
  if (chosen.bytes < bytes) {
    chosen.buffer.reset();
    chosen = {allocate(bytes), bytes};
  }
  return chosen.buffer.get();
}

/// The kernels of a batch run together, each on one thread.
class ThreadQueue final : public Queue {
 public:
  explicit ThreadQueue(std::span<const ir::KernelFunction> kernels) : kernels_(kernels) {}

  Failure launch(const Launch& launch) override {
    if (!launch.joins_next && members_.empty()) {
      return {kernels_[launch.kernel](launch.buffers.data(), launch.scalars.data(), &context_), launch.name};
    }
    add_to_batch(launch);
    return launch.joins_next ? Failure() : run_batch();
  }

 private:
  struct Member {
    ir::KernelFunction function;
    std::size_t first_buffer, first_scalar;
    std::int64_t bytes_before;
    Failure failure;
  };

  void add_to_batch(const Launch& launch) {
    members_.push_back({kernels_[launch.kernel], buffers_.size(), scalars_.size(), bytes_, {.kernel = launch.name}});
    buffers_.insert(buffers_.end(), launch.buffers.begin(), launch.buffers.end());
    scalars_.insert(scalars_.end(), launch.scalars.begin(), launch.scalars.end());
    bytes_ += launch.bytes + bytes_for_call;
  }

  /// Fixed shares give a tensor to the same thread in every call, whose cache may still hold it.
  void run_share(std::int64_t share, std::int64_t shares, const ir::KernelContext& context) {
    const auto start = [&](std::int64_t of) {
      return std::ranges::lower_bound(members_, bytes_ * of / shares, {}, &Member::bytes_before);
    };
    for (Member& member : std::span(start(share), start(share + 1))) {
      member.failure.flags =
          member.function(buffers_.data() + member.first_buffer, scalars_.data() + member.first_scalar, &context);
    }
  }

  Failure run_batch() {
    struct Work {
      ThreadQueue* queue;
      std::int64_t shares;
      ir::KernelContext alone;
    } work{this,
           std::clamp<std::int64_t>(bytes_ / least_bytes_for_thread, 1, context_.threads),
           {on_this_thread, thread_scratch, 1, context_.extensions}};
    const auto run_shares = [](std::int64_t begin, std::int64_t end, void* closure) {
      const Work& shared = *static_cast<const Work*>(closure);
      for (std::int64_t share = begin; share < end; ++share)
        shared.queue->run_share(share, shared.shares, shared.alone);
    };
    parallel_for(work.shares, 1, run_shares, &work);

    const auto failed = std::ranges::find_if(members_, [](const Member& member) { return member.failure.flags != 0; });
    const Failure failure = failed == members_.end() ? Failure() : failed->failure;
    members_.clear();
    buffers_.clear();
    scalars_.clear();
    bytes_ = 0;
    return failure;
  }

  std::span<const ir::KernelFunction> kernels_;
  ir::KernelContext context_{parallel_for, thread_scratch, forked ? 1 : at::get_num_threads(), ir::host_extensions()};
  /// The batch that waits, with copies of its arguments.
  std::vector<Member> members_;
  std::vector<void*> buffers_;
  std::vector<std::int64_t> scalars_;
  std::int64_t bytes_ = 0;
};

/// dlopen gives back an earlier library that had the same path, and descriptors' numbers are reused. Keeping each one
/// open would use them up, so every load spells the path differently: a counter's bits become "/" and "./".
std::string unique_path(int descriptor) {
  static std::atomic<std::uint64_t> loads = 1;
  std::string path = "/proc/self/fd/";
  for (std::uint64_t bits = loads++; bits != 0; bits >>= 1) path += (bits & 1) != 0 ? "./" : "/";
  return path + std::to_string(descriptor);
}

std::shared_ptr<void> open_library(const std::string& image) {
  const int descriptor = memfd_create("fxfarm-kernels", MFD_CLOEXEC);
  const std::unique_ptr<FILE, int (*)(FILE*)> file(descriptor < 0 ? nullptr : fdopen(descriptor, "w"), std::fclose);
  if (!file || std::fwrite(image.data(), image.size(), 1, file.get()) != 1 || std::fflush(file.get()) != 0) {
    throw ir::Error(ir::ErrorKind::unavailable,
                    "cannot hold the kernels in memory: " + std::generic_category().message(errno));
  }
  void* handle = dlopen(unique_path(descriptor).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw ir::Error(ir::ErrorKind::invalid, c10::str("cannot load the kernels: ", dlerror()));
  return {handle, dlclose};
}

struct SharedObject final : Library {
  std::unique_ptr<Queue> new_queue() const override { return std::make_unique<ThreadQueue>(kernels); }

  std::shared_ptr<void> handle;
  std::vector<ir::KernelFunction> kernels;
};

struct Cpu final : Device {
  Cpu() : Device(ir::Device::cpu, -1) {}

  Buffer allocate(std::int64_t bytes) const override { return cpu::allocate(bytes); }
  void release_idle_memory() const override { cpu::release_idle_memory(); }
  std::unique_ptr<Library> load(const ir::Artifact& artifact) const override { return cpu::load(artifact); }
};

}  // namespace

const Device& device() {
  static const Device& cpu = *new Cpu;  // Graphs may outlive the statics.
  return cpu;
}

std::unique_ptr<Library> load(const ir::Artifact& artifact) {
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, [] { forked = true; });
  auto library = std::make_unique<SharedObject>();
  if (artifact.kernels.empty() && ir::info(artifact.target).device == ir::Device::cpu) return library;
  if (!ir::runs_on(artifact.target, ir::host_target())) {
    const char* lowered = std::getenv("ATEN_CPU_CAPABILITY") != nullptr ? " under ATEN_CPU_CAPABILITY" : "";
    throw ir::Error(ir::ErrorKind::invalid, c10::str("the kernels are built for ", name_of(artifact.target),
                                                     ", and this machine is ", name_of(ir::host_target()), lowered));
  }
  if (artifact.library.data.empty()) throw ir::Error(ir::ErrorKind::invalid, "the artifact has kernels but no code");
  library->handle = open_library(artifact.library.data);
  for (const ir::KernelEntry& entry : artifact.kernels) {
    void* function = dlsym(library->handle.get(), entry.symbol.c_str());
    if (function == nullptr) throw ir::Error(ir::ErrorKind::invalid, "the library lacks the kernel " + entry.symbol);
    library->kernels.push_back(reinterpret_cast<ir::KernelFunction>(function));
  }
  return library;
}

}  // namespace fxfarm::runtime::cpu
