#include "runtime/memory.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <list>
#include <map>
#include <mutex>
#include <new>
#include <unordered_map>
#include "ir/kernel_abi.hpp"

namespace fxfarm::runtime {
namespace {

using Clock = std::chrono::steady_clock;

/// Below this, malloc keeps the pages itself.
constexpr std::int64_t smallest_pooled = 32 << 10;
/// Address space only: a page costs memory once it is touched.
constexpr std::int64_t region_bytes = 1 << 30;
/// Keeps buffers whose size is a power of two from falling into the same cache sets.
constexpr std::int64_t stagger_bytes = 5 * buffer_alignment;
/// Much longer than a training step, so that a steady loop never loses its pages.
constexpr std::chrono::seconds idle_period{30};

/// A range of addresses, handed out lowest first, so that the touched pages stay close to the peak of live bytes.
class Region {
 public:
  Region(char* start, std::int64_t bytes) : holes_{{start, bytes}}, start_(start), recent_top_(start) {}

  char* take(std::int64_t bytes) {
    const auto hole = std::ranges::find_if(holes_, [&](const auto& entry) { return entry.second >= bytes; });
    if (hole == holes_.end()) return nullptr;
    const auto [address, size] = *hole;
    const auto next = holes_.erase(hole);
    if (size > bytes) holes_.emplace_hint(next, address + bytes, size - bytes);
    recent_top_ = std::max(recent_top_, address + bytes);
    return address;
  }

  void put_back(char* address, std::int64_t bytes) {
    auto next = holes_.lower_bound(address);
    if (next != holes_.end() && next->first == address + bytes) {
      bytes += next->second;
      next = holes_.erase(next);
    }
    if (next != holes_.begin() && std::prev(next)->first + std::prev(next)->second == address) {
      std::prev(next)->second += bytes;
    } else {
      holes_.emplace_hint(next, address, bytes);
    }
  }

  /// Unmaps the free pages: all of them, or those above what was handed out since the last time.
  void shrink(bool keep_recent) {
    const std::int64_t page = sysconf(_SC_PAGESIZE);
    for (const auto& [address, bytes] : holes_) {
      const std::int64_t first = (keep_recent ? std::max(address, recent_top_) : address) - start_;
      const std::int64_t from = (first + page - 1) / page * page;
      const std::int64_t to = (address + bytes - start_) / page * page;
      if (from < to) madvise(start_ + from, to - from, MADV_DONTNEED);
    }
    recent_top_ = start_;
  }

 private:
  std::map<char*, std::int64_t> holes_;
  char* start_;
  char* recent_top_;
};

class Pool {
 public:
  /// Never destroyed: tensors may outlive static destructors.
  static Pool& instance() {
    static Pool* const pool = new Pool;
    return *pool;
  }

  void* take(std::int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    if (const auto now = Clock::now(); now - last_shrink_ > idle_period) {
      for (Region& region : regions_) region.shrink(true);
      last_shrink_ = now;
    }
    for (auto region = regions_.begin();; ++region) {
      if (region == regions_.end()) region = regions_.insert(region, map_region(bytes));
      if (char* address = region->take(bytes)) {
        loans_.emplace(address, Loan{&*region, bytes});
        return address;
      }
    }
  }

  void put_back(void* address) {
    const std::scoped_lock lock(mutex_);
    const Loan loan = loans_.extract(address).mapped();
    loan.region->put_back(static_cast<char*>(address), loan.bytes);
  }

  void shrink() {
    const std::scoped_lock lock(mutex_);
    for (Region& region : regions_) region.shrink(false);
  }

 private:
  struct Loan {
    Region* region;
    std::int64_t bytes;
  };

  Pool() {
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  static Region map_region(std::int64_t at_least) {
    for (const std::int64_t bytes : {std::max(at_least, region_bytes), at_least}) {
      void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (start == MAP_FAILED) continue;
      madvise(start, bytes, MADV_HUGEPAGE);
      return {static_cast<char*>(start), bytes};
    }
    throw std::bad_alloc();
  }

  std::mutex mutex_;
  std::list<Region> regions_;
  std::unordered_map<void*, Loan> loans_;
  Clock::time_point last_shrink_ = Clock::now();
};

}  // namespace

Buffer allocate(std::int64_t bytes) {
  if (bytes == 0) return {nullptr, std::free};
  if (bytes >= smallest_pooled) {
    return {Pool::instance().take(aligned_size(bytes) + stagger_bytes),
            [](void* address) { Pool::instance().put_back(address); }};
  }
  Buffer buffer(std::aligned_alloc(buffer_alignment, aligned_size(bytes)), std::free);
  if (!buffer) throw std::bad_alloc();
  return buffer;
}

void release_idle_memory() { Pool::instance().shrink(); }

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

}  // namespace fxfarm::runtime
