#include "ptx/races.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "ptx/emulator.hpp"

namespace fxfarm::testing::ptx {
namespace {

[[noreturn]] void fail_shared_race(const Clock& clock, Stamp other, std::string_view deed) {
  const std::string who =
      other == clock.several() ? "another thread" : fmt::format("thread {}", other - clock.stamp_of(0));
  throw Fault(fmt::format("a race in shared memory: {} {} the same bytes with no barrier between", who, deed));
}

void require_coherent(std::uint64_t conflicts) {
  if (conflicts != 0) throw Fault("the launch both writes a byte and reads it with ld.global.nc");
}

}  // namespace

void Clock::start_block() {
  pass_barrier();
  block_start_ = interval_start_;
}

void Clock::pass_barrier() {
  if (several() >= std::numeric_limits<Stamp>::max() - threads_) throw Fault("the launch is too long to emulate");
  interval_start_ = several() + 1;
}

void SharedHistory::halve_cells() {
  std::vector<Cell> halves(2 * cells_.size());
  for (std::size_t index = 0; index < halves.size(); ++index) halves[index] = cells_[index / 2];
  cells_ = std::move(halves);
  --cell_shift_;
}

void SharedHistory::record(const Clock& clock, std::uint32_t thread, Access access, std::size_t offset,
                           std::size_t size) {
  while (size >> cell_shift_ == 0) halve_cells();
  const Stamp own = clock.stamp_of(thread);
  const auto is_rival = [&](Stamp stamp) { return clock.is_since_barrier(stamp) && stamp != own; };
  Cell* const first = &cells_[offset >> cell_shift_];
  for (Cell* cell = first; cell != first + (size >> cell_shift_); ++cell) {
    if (is_rival(cell->stored)) fail_shared_race(clock, cell->stored, "writes");
    if (access != Access::Load && is_rival(cell->loaded)) fail_shared_race(clock, cell->loaded, "reads");
    if (access != Access::Atomic && is_rival(cell->updated)) fail_shared_race(clock, cell->updated, "updates");
    if (access == Access::Store) {
      cell->stored = own;
      continue;
    }
    if (!clock.is_in_this_block(cell->stored)) throw Fault("a read of shared memory that the block has not written");
    Stamp& last = access == Access::Load ? cell->loaded : cell->updated;
    last = is_rival(last) ? clock.several() : own;
  }
}

GlobalHistory::Page& GlobalHistory::page_at(std::uintptr_t address) {
  if (last_page_ == nullptr || last_page_number_ != address / kPageSize) {
    last_page_number_ = address / kPageSize;
    last_page_ = &pages_[last_page_number_];
  }
  return *last_page_;
}

void GlobalHistory::record_non_coherent_load(std::uintptr_t address, std::size_t size) {
  Line& line = line_at(page_at(address), address);
  line.non_coherent |= bits_of(address, size);
  require_coherent(line.non_coherent & (line.stored | line.updated));
}

void GlobalHistory::record_atomic(std::uintptr_t address, std::size_t size) {
  Line& line = line_at(page_at(address), address);
  line.updated |= bits_of(address, size);
  require_coherent(line.non_coherent & line.updated);
}

void GlobalHistory::record_store(const Clock& clock, std::uint32_t thread, std::uintptr_t address, std::size_t size,
                                 const std::byte* value) {
  Page& page = page_at(address);
  Line& line = line_at(page, address);
  const std::uint64_t stored_before = (line.stored & bits_of(address, size)) >> address % kLineSize;
  line.stored |= bits_of(address, size);
  require_coherent(line.non_coherent & line.stored);

  if (!page.storers) page.storers = std::make_unique_for_overwrite<Stamp[]>(kPageSize);
  Stamp* const storers = &page.storers[address % kPageSize];
  const Stamp own = clock.stamp_of(thread);
  if (stored_before == 0) {
    std::fill_n(storers, size, own);
    return;
  }
  for (std::size_t byte = 0; byte < size; ++byte) {
    Stamp& storer = storers[byte];
    // A barrier orders the stores of one block, in global memory too.
    if ((stored_before >> byte & 1) == 0 || storer == own ||
        (clock.is_in_this_block(storer) && !clock.is_since_barrier(storer))) {
      storer = own;
    } else if (reinterpret_cast<const std::byte*>(address)[byte] != value[byte]) {
      throw Fault("a race in global memory: another thread writes a different value to the same byte");
    } else if (clock.is_in_this_block(storer)) {
      storer = clock.several();
    }
  }
}

}  // namespace fxfarm::testing::ptx
