#include "cuda/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iterator>

#include "cuda/contexts.hpp"

namespace fxfarm::testing::cuda {
namespace {

/// So wide that no address needs to be used twice, which makes every use after `cudaFree` a fault.
constexpr std::size_t device_range = std::size_t{2} << 40;
constexpr std::size_t whole_range = device_range * device_count;

void must(bool succeeded, const char* what) {
  if (succeeded) return;
  std::perror(what);
  std::abort();
}

std::size_t whole_pages(std::size_t size) {
  static const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return (size + page - 1) / page * page;
}

void protect(std::uintptr_t begin, std::uintptr_t end, int protection) {
  must(mprotect(reinterpret_cast<void*>(begin), end - begin, protection) == 0, "stand-in GPU: mprotect");
}

std::uintptr_t map_range(int file, int protection) {
  void* range = mmap(nullptr, whole_range, protection, MAP_SHARED | MAP_NORESERVE, file, 0);
  must(range != MAP_FAILED, "stand-in GPU: mmap");
  // A forked child must not reach its parent's memory, and a core dump must not walk terabytes.
  madvise(range, whole_range, MADV_DONTFORK);
  madvise(range, whole_range, MADV_DONTDUMP);
  return reinterpret_cast<std::uintptr_t>(range);
}

struct Memory {
  std::uintptr_t base = 0, mirror = 0;
  /// Each allocation's end, by its beginning.
  std::map<std::uintptr_t, std::uintptr_t> allocations;
  std::array<std::size_t, device_count> range_used{}, allocated{};

  Memory() {
    const int file = memfd_create("stand-in GPU", MFD_CLOEXEC);
    must(file >= 0 && ftruncate(file, whole_range) == 0, "stand-in GPU: memfd");
    base = map_range(file, PROT_NONE);
    mirror = map_range(file, PROT_READ | PROT_WRITE);
    close(file);
  }

  void* mirrored(std::uintptr_t address) const { return reinterpret_cast<void*>(address - base + mirror); }

  ptx::Allocation allocation_at(std::uintptr_t address) const {
    const auto after = allocations.upper_bound(address);
    if (after == allocations.begin()) return {};
    const auto [begin, end] = *std::prev(after);
    return address < end ? ptx::Allocation{begin, end} : ptx::Allocation{};
  }
};

Memory& memory() { return lasting<Memory>(); }

}  // namespace

std::uintptr_t allocate(int device, std::size_t size) {
  if (size == 0) return 0;
  Memory& all = memory();
  require(size <= device_capacity - all.allocated[device], Status::out_of_memory);
  // The gap keeps an overrun from landing in the next allocation.
  const std::size_t span = whole_pages(size) + whole_pages(1);
  require(span <= device_range - all.range_used[device], Status::out_of_memory);
  const std::uintptr_t address = all.base + device * device_range + all.range_used[device];
  all.range_used[device] += span;
  all.allocated[device] += size;
  all.allocations[address] = address + size;
  std::memset(all.mirrored(address), 0xff, size);
  return address;
}

void release(std::uintptr_t address) {
  if (address == 0) return;
  Memory& all = memory();
  const auto allocation = all.allocations.extract(address);
  require(!allocation.empty(), Status::invalid_value);
  const std::size_t size = allocation.mapped() - address;
  all.allocated[*device_at(address)] -= size;
  madvise(all.mirrored(address), whole_pages(size), MADV_REMOVE);
}

std::size_t allocated_bytes(int device) { return memory().allocated[device]; }

std::optional<int> device_at(std::uintptr_t address) {
  const std::uintptr_t offset = address - memory().base;
  if (offset >= whole_range) return std::nullopt;
  return static_cast<int>(offset / device_range);
}

std::ptrdiff_t mirror_offset() { return static_cast<std::ptrdiff_t>(memory().mirror - memory().base); }

void* reachable(std::uintptr_t address, std::size_t size) {
  require(address != 0, Status::invalid_value);
  if (!device_at(address)) return reinterpret_cast<void*>(address);
  const std::uintptr_t end = memory().allocation_at(address).end;
  require(end != 0 && size <= end - address, Status::invalid_value);
  return memory().mirrored(address);
}

KernelAccess::~KernelAccess() {
  for (const auto& [begin, end] : opened_) protect(begin, end, PROT_NONE);
}

ptx::Allocation KernelAccess::open(std::uintptr_t address) {
  if (device_at(address) != device_) return {};
  const ptx::Allocation allocation = memory().allocation_at(address);
  const std::scoped_lock lock(mutex_);
  if (allocation.end != 0 && opened_.try_emplace(allocation.begin, allocation.end).second) {
    protect(allocation.begin, allocation.end, PROT_READ | PROT_WRITE);
  }
  return allocation;
}

}  // namespace fxfarm::testing::cuda
