// Device memory is mapped twice. Its device addresses crash the host, and its mirror is always open.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>

#include "ptx/emulator.hpp"

namespace fxfarm::testing::cuda {

/// Far less than an H100's, since each byte that is allocated takes one of the host's.
constexpr std::size_t device_capacity = std::size_t{4} << 30;

std::uintptr_t allocate(int device, std::size_t size);
void release(std::uintptr_t address);
std::size_t allocated_bytes(int device);

/// The device whose range holds an address, allocated or not.
std::optional<int> device_at(std::uintptr_t address);
/// What to add to a device address to get its mirror.
std::ptrdiff_t mirror_offset();
/// Where the host reaches these bytes: a host address as it is, and a device address within one allocation mirrored.
void* reachable(std::uintptr_t address, std::size_t size);

/// Opens the device addresses of each allocation that a kernel looks up, until the kernel ends.
class KernelAccess {
 public:
  explicit KernelAccess(int device) : device_(device) {}
  ~KernelAccess();
  KernelAccess(const KernelAccess&) = delete;
  KernelAccess& operator=(const KernelAccess&) = delete;

  ptx::Allocation open(std::uintptr_t address);

 private:
  int device_;
  std::mutex mutex_;
  std::map<std::uintptr_t, std::uintptr_t> opened_;
};

}  // namespace fxfarm::testing::cuda
