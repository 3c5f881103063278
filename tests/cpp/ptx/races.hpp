// Remembers who touched each byte, to find the accesses whose order a GPU would not keep.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

namespace fxfarm::testing::ptx {

enum class Access : std::uint8_t { Load, NonCoherentLoad, Store, Atomic };

/// Names a thread between two barriers. Stamps only grow, so no history has to be cleared for a new block.
using Stamp = std::uint32_t;

class Clock {
 public:
  explicit Clock(std::uint32_t threads) : threads_(threads) {}

  void start_block();
  void pass_barrier();

  Stamp stamp_of(std::uint32_t thread) const { return interval_start_ + thread; }
  /// Stands for two or more threads since the last barrier.
  Stamp several() const { return interval_start_ + threads_; }
  bool is_in_this_block(Stamp stamp) const { return stamp >= block_start_; }
  bool is_since_barrier(Stamp stamp) const { return stamp >= interval_start_; }

 private:
  std::uint32_t threads_;
  Stamp block_start_ = 0, interval_start_ = 0;
};

/// Of one shared variable.
class SharedHistory {
 public:
  explicit SharedHistory(std::size_t bytes = 0) : cells_((bytes + kWidestCell - 1) / kWidestCell) {}

  /// Throws a `Fault` for a race, or for a read of what the block has not written.
  void record(const Clock& clock, std::uint32_t thread, Access access, std::size_t offset, std::size_t size);

 private:
  struct Cell {
    Stamp stored = 0, loaded = 0, updated = 0;
  };
  /// A cell covers a word until a narrower access splits them all, which makes floats four times as cheap.
  static constexpr int kWidestCellShift = 2;
  static constexpr std::size_t kWidestCell = 1 << kWidestCellShift;

  void halve_cells();

  std::vector<Cell> cells_;
  int cell_shift_ = kWidestCellShift;
};

/// Of global memory during one launch. Accesses are aligned, and each method throws a `Fault` for a conflict.
class GlobalHistory {
 public:
  void record_non_coherent_load(std::uintptr_t address, std::size_t size);
  void record_atomic(std::uintptr_t address, std::size_t size);
  /// Before the memory changes.
  void record_store(const Clock& clock, std::uint32_t thread, std::uintptr_t address, std::size_t size,
                    const std::byte* value);

 private:
  static constexpr std::size_t kPageSize = 4096, kLineSize = 64;
  /// A bit for each byte.
  struct Line {
    std::uint64_t non_coherent = 0, stored = 0, updated = 0;
  };
  struct Page {
    std::array<Line, kPageSize / kLineSize> lines;
    /// Made by the first store, and valid where `stored` is set.
    std::unique_ptr<Stamp[]> storers;
  };

  Page& page_at(std::uintptr_t address);
  static Line& line_at(Page& page, std::uintptr_t address) { return page.lines[address % kPageSize / kLineSize]; }
  static std::uint64_t bits_of(std::uintptr_t address, std::size_t size) {
    return ((std::uint64_t{1} << size) - 1) << address % kLineSize;
  }

  std::unordered_map<std::uintptr_t, Page> pages_;
  Page* last_page_ = nullptr;
  std::uintptr_t last_page_number_ = 0;
};

}  // namespace fxfarm::testing::ptx
