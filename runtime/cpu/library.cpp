#include <dlfcn.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "ir/error.hpp"
#include "runtime/cpu/device.hpp"
#include "runtime/cpu/queue.hpp"

namespace fxfarm::runtime::cpu {
namespace {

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
  if (handle == nullptr) throw ir::Error(ir::ErrorKind::invalid, fmt::format("cannot load the kernels: {}", dlerror()));
  return {handle, dlclose};
}

struct SharedObject final : Library {
  std::unique_ptr<Queue> new_queue() const override { return queue_for(kernels); }

  std::shared_ptr<void> handle;
  std::vector<ir::KernelFunction> kernels;
};

}  // namespace

std::unique_ptr<Library> load(const ir::Artifact& artifact) {
  watch_for_forks();
  auto library = std::make_unique<SharedObject>();
  if (artifact.kernels.empty()) return library;
  if (!ir::runs_on(artifact.target, ir::host_target())) {
    const char* lowered = std::getenv("ATEN_CPU_CAPABILITY") != nullptr ? " under ATEN_CPU_CAPABILITY" : "";
    throw ir::Error(ir::ErrorKind::invalid, fmt::format("the kernels are built for {}, and this machine is {}{}",
                                                        name_of(artifact.target), name_of(ir::host_target()), lowered));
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
