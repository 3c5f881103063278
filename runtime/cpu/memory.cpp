#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <map>
#include <mutex>
#include <new>
#include <thread>
#include <unordered_map>
#include <utility>

#include "runtime/cpu/device.hpp"

namespace fxfarm::runtime::cpu {
namespace {

/// Below this, malloc keeps the pages itself.
constexpr std::int64_t smallest_pooled = 32 << 10;
/// Address space only: a page costs memory once it is touched.
constexpr std::int64_t region_bytes = 1 << 30;
/// A virtual machine's host may have to back each fresh huge page, which can take five times as long as touching small
/// ones. So a region starts with just these, for scratch memory and small arenas. The kernel joins the rest later.
constexpr std::int64_t first_huge_bytes = 16 << 20;
/// Keeps buffers whose size is a power of two from falling into the same cache sets.
constexpr std::int64_t stagger_bytes = 5 * ir::buffer_alignment;
/// Free pages go back once they have been unused for a whole period.
constexpr std::chrono::seconds first_idle_period{5};
/// For a program that has come back for its pages, and so pays for them again only once.
constexpr std::chrono::seconds later_idle_period{30};
/// Less than this is not worth a thread, nor a longer period.
constexpr std::int64_t trifling_bytes = 16 << 20;

/// Programs that retry with a smaller batch look for eager's words.
class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(std::int64_t bytes) {
    std::snprintf(text_.data(), text_.size(),
                  "DefaultCPUAllocator: can't allocate memory: you tried to allocate %ld bytes, in a graph that fxfarm "
                  "compiled",
                  bytes);
  }
  const char* what() const noexcept override { return text_.data(); }

 private:
  std::array<char, 160> text_{};
};

/// A range of addresses, handed out lowest first, so that the touched pages stay close to the peak of live bytes.
class Region {
 public:
  Region(char* start, std::int64_t bytes) : holes_{{start, bytes}}, start_(start), bytes_(bytes) {}

  char* take(std::int64_t bytes) {
    const auto hole = std::ranges::find_if(holes_, [&](const auto& entry) { return entry.second >= bytes; });
    if (hole == holes_.end()) return nullptr;
    const auto [address, size] = *hole;
    const auto next = holes_.erase(hole);
    if (size > bytes) holes_.emplace_hint(next, address + bytes, size - bytes);
    recent_top_ = std::max(recent_top_, address + bytes - start_);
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

  /// Ends a period: frees the pages that it did not need. Gives whether it needed some that an earlier one freed.
  bool sweep() {
    free_pages_above(recent_top_);
    madvise(start_, recent_top_, MADV_HUGEPAGE);
    const bool came_back = std::min(recent_top_, highest_top_) > earlier_top_ + trifling_bytes;
    highest_top_ = std::max(highest_top_, recent_top_);
    earlier_top_ = std::exchange(recent_top_, 0);
    return came_back;
  }

  void free_pages_above(std::int64_t offset) {
    const std::int64_t page = sysconf(_SC_PAGESIZE);
    for (const auto& [address, bytes] : holes_) {
      const std::int64_t first = std::max(address - start_, offset);
      const std::int64_t from = (first + page - 1) / page * page;
      const std::int64_t to = (address + bytes - start_) / page * page;
      if (from < to) madvise(start_ + from, to - from, MADV_DONTNEED);
    }
  }

  bool is_large_up_to(const char* end) const { return end - start_ > trifling_bytes; }
  /// Gives false if any of it is in use.
  bool unmap() { return !holes_.empty() && holes_.begin()->second == bytes_ && munmap(start_, bytes_) == 0; }

 private:
  std::map<char*, std::int64_t> holes_;
  char* start_;
  std::int64_t bytes_;
  /// How far it was handed out in this period, in the one before, and in any before.
  std::int64_t recent_top_ = 0;
  std::int64_t earlier_top_ = 0;
  std::int64_t highest_top_ = 0;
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
    for (auto region = regions_.begin();; ++region) {
      if (region == regions_.end()) region = add_region(bytes);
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
    if (!loan.region->is_large_up_to(static_cast<char*>(address) + loan.bytes)) return;
    has_work_ = true;
    if (!is_sweeping_) start_sweeper();
  }

  void shrink() {
    const std::scoped_lock lock(mutex_);
    for (Region& region : regions_) region.free_pages_above(0);
  }

 private:
  struct Loan {
    Region* region;
    std::int64_t bytes;
  };

  Pool() {
    pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                   [] {
                     instance().is_sweeping_ = false;
                     instance().mutex_.unlock();
                   });
  }

  /// On a thread of its own, since small calls never come here, and a process may make no further call at all.
  void start_sweeper() {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const auto run = [](void*) -> void* {
      instance().sweep_until_idle();
      return nullptr;
    };
    pthread_t thread{};
    is_sweeping_ = pthread_create(&thread, nullptr, run, nullptr) == 0;
    if (is_sweeping_) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  void sweep_until_idle() {
    std::unique_lock lock(mutex_);
    for (bool was_busy = true; was_busy;) {
      const std::chrono::seconds period = idle_period_;
      lock.unlock();
      std::this_thread::sleep_for(period);
      lock.lock();
      for (Region& region : regions_) {
        if (region.sweep()) idle_period_ = later_idle_period;
      }
      was_busy = std::exchange(has_work_, false);
    }
    is_sweeping_ = false;
  }

  std::list<Region>::iterator add_region(std::int64_t at_least) {
    for (const std::int64_t bytes : {std::max(at_least, region_bytes), at_least}) {
      void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (start == MAP_FAILED) {
        regions_.remove_if([](Region& region) { return region.unmap(); });  // They count against `ulimit -v`.
        continue;
      }
      madvise(start, std::min(bytes, first_huge_bytes), MADV_HUGEPAGE);
      return regions_.emplace(regions_.end(), static_cast<char*>(start), bytes);
    }
    throw OutOfMemory(at_least);
  }

  std::mutex mutex_;
  std::list<Region> regions_;
  std::unordered_map<void*, Loan> loans_;
  std::chrono::seconds idle_period_ = first_idle_period;
  bool is_sweeping_ = false;
  /// Pages that are worth freeing have come back in this period.
  bool has_work_ = false;
};

}  // namespace

Buffer allocate(std::int64_t bytes) {
  if (bytes == 0) return {nullptr, std::free};
  if (bytes >= smallest_pooled) {
    return {Pool::instance().take(aligned_size(bytes) + stagger_bytes),
            [](void* address) { Pool::instance().put_back(address); }};
  }
  Buffer buffer(std::aligned_alloc(ir::buffer_alignment, aligned_size(bytes)), std::free);
  if (!buffer) throw OutOfMemory(bytes);
  return buffer;
}

void release_idle_memory() { Pool::instance().shrink(); }

}  // namespace fxfarm::runtime::cpu
