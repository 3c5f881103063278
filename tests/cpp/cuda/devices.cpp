// The calls of both APIs that describe and choose a device.
#include <algorithm>
#include <array>
#include <cstddef>
#include <map>
#include <string_view>

#include "cuda/contexts.hpp"
#include "cuda/limits.hpp"
#include "cuda/memory.hpp"

using namespace fxfarm::testing::cuda;

namespace {

/// `cudaDeviceProp` of CUDA 13. The fields that are left unnamed stay zero.
struct Properties {
  std::array<char, 256> name{};
  std::array<char, 16> uuid{};
  std::array<int, 3> luid{};
  std::size_t global_bytes = device_capacity, block_shared_bytes = max_block_shared_bytes;
  int block_registers = 65536, warp_size = 32;
  std::size_t max_pitch = 2147483647;
  int block_threads = max_block_threads;
  std::array<int, 3> block = max_block, grid = max_grid;
  std::size_t constant_bytes = 65536;
  int major = capability_major, minor = capability_minor;
  std::size_t texture_alignment = 512, texture_pitch_alignment = 32;
  int multiprocessors = 132, integrated = 0, maps_host_memory = 1;
  std::array<int, 39> texture_and_surface_limits{};
  std::size_t surface_alignment = 512;
  int concurrent_kernels = 1, ecc = 1, pci_bus = 0, pci_device = 0, pci_domain = 0, tcc_driver = 0;
  int copy_engines = 3, unified_addressing = 1, bus_bits = 5120, l2_bytes = 50 << 20, persisting_l2_bytes = 30 << 20;
  int multiprocessor_threads = 2048, stream_priorities = 1, global_l1 = 1, local_l1 = 1;
  std::size_t multiprocessor_shared_bytes = 228 << 10;
  int multiprocessor_registers = 65536;
  std::array<int, 9> managed_memory_and_board{};
  std::size_t opt_in_shared_bytes = 227 << 10;
  std::array<int, 2> host_page_tables{};
  int multiprocessor_blocks = 32, access_window_bytes = 0;
  std::size_t reserved_shared_bytes = 1024;
  std::array<int, 76> later_features{};
};
static_assert(sizeof(Properties) == 1008);

Properties properties_of(int device) {
  Properties properties;
  std::ranges::copy(std::string_view("NVIDIA H100 (stand-in)"), properties.name.begin());
  properties.pci_bus = primary_context(device).device + 1;
  properties.uuid.fill(static_cast<char>(properties.pci_bus));
  return properties;
}

/// By the numbers that `CUdevice_attribute` and `cudaDeviceAttr` share. One that is not listed is refused.
int attribute_of(int device, int attribute) {
  constexpr int clock_khz = 1980000, memory_clock_khz = 2619000, default_compute_mode = 0;
  const Properties gpu = properties_of(device);
  const std::map<int, std::size_t> values = {
      {1, gpu.block_threads},
      {2, gpu.block[0]},
      {3, gpu.block[1]},
      {4, gpu.block[2]},
      {5, gpu.grid[0]},
      {6, gpu.grid[1]},
      {7, gpu.grid[2]},
      {8, gpu.block_shared_bytes},
      {9, gpu.constant_bytes},
      {10, gpu.warp_size},
      {12, gpu.block_registers},
      {13, clock_khz},
      {16, gpu.multiprocessors},
      {18, gpu.integrated},
      {20, default_compute_mode},
      {33, gpu.pci_bus},
      {34, gpu.pci_device},
      {36, memory_clock_khz},
      {37, gpu.bus_bits},
      {38, gpu.l2_bytes},
      {39, gpu.multiprocessor_threads},
      {41, gpu.unified_addressing},
      {50, gpu.pci_domain},
      {75, gpu.major},
      {76, gpu.minor},
      {81, gpu.multiprocessor_shared_bytes},
      {82, gpu.multiprocessor_registers},
      {97, gpu.opt_in_shared_bytes},
      {106, gpu.multiprocessor_blocks},
  };
  require(values.contains(attribute), Status::invalid_value);
  return static_cast<int>(values.at(attribute));
}

}  // namespace

extern "C" {

Status cuInit(unsigned flags) {
  return locked_call([&] {
    require(flags == 0, Status::invalid_value);
    driver_initialized = true;
  });
}

Status cuDriverGetVersion(int* version) {
  return locked_call([&] { give(version, cuda_version); });
}

Status cuDeviceGetCount(int* count) {
  return driver_call([&] { give(count, device_count); });
}

Status cuDeviceGet(int* device, int ordinal) {
  return driver_call([&] { give(device, primary_context(ordinal).device); });
}

Status cuDeviceGetAttribute(int* value, int attribute, int device) {
  return driver_call([&] { give(value, attribute_of(device, attribute)); });
}

Status cuDevicePrimaryCtxRetain(Handle* context, int device) {
  return driver_call([&] {
    give(context, primary_context(device).handle);
    primary_context(device).active = true;
  });
}

Status cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  return driver_call([&] {
    give(active, primary_context(device).active);
    give(flags, 0U);
  });
}

Status cuCtxGetCurrent(Handle* context) {
  return driver_call([&] { give(context, current_context != nullptr ? current_context->handle : 0); });
}

Status cuCtxSetCurrent(Handle context) {
  return driver_call([&] { current_context = context != 0 ? &context_of(context) : nullptr; });
}

Status cuCtxGetDevice(int* device) {
  return driver_call([&] { give(device, driver_context().device); });
}

Status cudaDriverGetVersion(int* version) { return cuDriverGetVersion(version); }
Status cudaRuntimeGetVersion(int* version) { return cuDriverGetVersion(version); }

Status cudaGetDeviceCount(int* count) {
  return runtime_call([&] { give(count, device_count); });
}

/// It makes no context current, so a new thread can hold tensors and still have none.
Status cudaGetDevice(int* device) {
  return runtime_call([&] { give(device, current_context != nullptr ? current_context->device : 0); });
}

Status cudaSetDevice(int device) {
  return runtime_call([&] { make_current(primary_context(device)); });
}

Status cudaGetDeviceProperties(Properties* properties, int device) {
  return runtime_call([&] { give(properties, properties_of(device)); });
}

Status cudaDeviceGetAttribute(int* value, int attribute, int device) {
  return runtime_call([&] { give(value, attribute_of(device, attribute)); });
}

Status cudaDeviceCanAccessPeer(int* can, int /*device*/, int /*peer*/) {
  return runtime_call([&] { give(can, 0); });
}
}
