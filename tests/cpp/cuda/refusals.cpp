// What the stand-in cannot do fails loudly: kernels in machine code, and the rest of the driver.
#include <dlfcn.h>

#include <cstddef>
#include <cstdio>

#include "cuda/calls.hpp"
#include "ptx/emulator.hpp"

using namespace fxfarm::testing::cuda;
using fxfarm::testing::ptx::Dim3;

namespace {

Status refuse_machine_code(const void* kernel) {
  Dl_info symbol{};
  const bool named = dladdr(kernel, &symbol) != 0 && symbol.dli_sname != nullptr;
  std::fprintf(stderr,
               "stand-in GPU: cannot run %s, which is machine code. Its op needs a kernel in tests/support/gpu.\n",
               named ? symbol.dli_sname : "a library's kernel");
  return last_runtime_error = Status::not_supported;
}

Status missing_driver_call() { return Status::not_supported; }

}  // namespace

extern "C" {

Status cudaLaunchKernel(const void* kernel, Dim3 /*grid*/, Dim3 /*block*/, void** /*parameters*/,
                        std::size_t /*shared_bytes*/, void* /*stream*/) {
  return refuse_machine_code(kernel);
}

Status cudaLaunchKernelExC(const void* /*configuration*/, const void* kernel, void** /*parameters*/) {
  return refuse_machine_code(kernel);
}

// What nvcc makes of `kernel<<<...>>>`. Its first step must succeed, or the launch is skipped in silence.
// NOLINTBEGIN(bugprone-reserved-identifier)
Status __cudaPushCallConfiguration(Dim3 /*grid*/, Dim3 /*block*/, std::size_t /*shared_bytes*/, void* /*stream*/) {
  return Status::success;
}

Status __cudaPopCallConfiguration(Dim3* /*grid*/, Dim3* /*block*/, std::size_t* /*shared_bytes*/, void** /*stream*/) {
  return Status::success;
}

Status __cudaGetKernel(const void** kernel, const void* host_stub) {
  *kernel = host_stub;
  return Status::success;
}

Status __cudaLaunchKernel(const void* kernel, Dim3 /*grid*/, Dim3 /*block*/, void** /*parameters*/,
                          std::size_t /*shared_bytes*/, void* /*stream*/) {
  return refuse_machine_code(kernel);
}
// NOLINTEND(bugprone-reserved-identifier)

/// NVIDIA's own libraries ask for the driver's private calls. NVRTC crashes if it cannot even ask.
Status cuGetExportTable(const void** table, const void* /*id*/) {
  *table = nullptr;
  return Status::not_supported;
}

/// PyTorch insists on finding calls that it then never makes, so a missing one is found, and fails when called.
Status cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                        unsigned long long /*flags*/, int* search_result) {
  void* found = dlsym(RTLD_DEFAULT, name);
  return runtime_call([&] {
    give(function, found != nullptr ? found : reinterpret_cast<void*>(&missing_driver_call));
    if (search_result != nullptr) *search_result = 0;
  });
}
}
