// Runs a launch: one block at a time, and its warps in turn from barrier to barrier.
#include <fmt/core.h>

#include <algorithm>

#include "ptx/memory.hpp"
#include "ptx/program.hpp"
#include "ptx/warp_scheduler.hpp"

namespace fxfarm::testing::ptx {
namespace {

using Coordinates = std::array<std::uint64_t, 3>;

Coordinates coordinates_of(std::uint64_t index, Dim3 size) {
  return {index % size.x, index / size.x % size.y, index / size.x / size.y};
}

class Grid {
 public:
  Grid(const Program& program, const Kernel& kernel, const Launch& launch)
      : program_(program), kernel_(kernel), launch_(launch), memory_(program, kernel, launch) {
    const std::uint32_t threads = launch.block.x * launch.block.y * launch.block.z;
    const std::size_t warp_count = (threads + kWarpSize - 1) / kWarpSize;
    registers_.resize(warp_count * kernel.slot_count);
    for (std::uint32_t first = 0; first < threads; first += kWarpSize) {
      const Warp warp{registers_.data() + warps_.size() * kernel.slot_count, &memory_, first};
      const Mask lanes = threads - first >= kWarpSize ? kAllLanes : (Mask{1} << (threads - first)) - 1;
      warps_.emplace_back(kernel.code, warp, lanes);
      set_launch_registers(warp);
    }
    if (launch.backwards) std::reverse(warps_.begin(), warps_.end());
  }

  Traffic run() {
    const std::uint64_t blocks = std::uint64_t{launch_.grid.x} * launch_.grid.y * launch_.grid.z;
    for (std::uint64_t index = 0; index < blocks; ++index) {
      block_ = coordinates_of(launch_.backwards ? blocks - 1 - index : index, launch_.grid);
      run_block();
    }
    return memory_.traffic();
  }

 private:
  void set_launch_registers(const Warp& warp) const {
    const auto along = [](Dim3 size, std::uint64_t axis) { return Coordinates{size.x, size.y, size.z}[axis]; };
    Lanes* lanes = warp.registers;
    for (const Register& initial : kernel_.initialised) {
      if (initial.origin == Origin::Constant) lanes->fill(initial.value);
      if (initial.origin == Origin::BlockSize) lanes->fill(along(launch_.block, initial.value));
      if (initial.origin == Origin::GridSize) lanes->fill(along(launch_.grid, initial.value));
      if (initial.origin == Origin::LaneIndex) for_lanes(kAllLanes, [&](int lane) { (*lanes)[lane] = lane; });
      if (initial.origin == Origin::ThreadIndex)
        for_lanes(kAllLanes, [&](int lane) {
          (*lanes)[lane] = coordinates_of(warp.first_thread + lane, launch_.block)[initial.value];
        });
      ++lanes;
    }
  }

  void set_block_registers(const Warp& warp) const {
    Lanes* lanes = warp.registers;
    for (const Register& initial : kernel_.initialised) {
      if (initial.origin == Origin::Undefined) lanes->fill(kPoison);
      if (initial.origin == Origin::BlockIndex) lanes->fill(block_[initial.value]);
      ++lanes;
    }
  }

  [[noreturn]] void fail(const Instruction& instruction, std::string_view problem) const {
    fail_at(program_.text, instruction.line,
            fmt::format("{}, in block ({}, {}, {})", problem, block_[0], block_[1], block_[2]));
  }

  const Instruction* run_to_barrier(WarpScheduler& warp) const {
    try {
      return warp.run_to_barrier();
    } catch (const Fault& fault) {
      fail(warp.current(), fault.what());
    }
  }

  void run_block() {
    memory_.start_block();
    for (WarpScheduler& warp : warps_) {
      set_block_registers(warp.warp());
      warp.start();
    }
    while (true) {
      const Instruction* const barrier = run_to_barrier(warps_.front());
      const Instruction* missed = nullptr;
      // All the warps run first, so that a failed assertion wins over the barrier that its thread then misses.
      for (WarpScheduler& warp : std::span(warps_).subspan(1))
        if (const Instruction* const reached = run_to_barrier(warp); reached != barrier)
          missed = barrier != nullptr ? barrier : reached;
      if (missed != nullptr) fail(*missed, "some threads never reach a barrier");
      if (barrier == nullptr) return;
      memory_.pass_barrier();
    }
  }

  const Program& program_;
  const Kernel& kernel_;
  const Launch& launch_;
  Memory memory_;
  std::vector<Lanes> registers_;
  std::vector<WarpScheduler> warps_;
  Coordinates block_{};
};

}  // namespace

Traffic run_grid(const Program& program, const Kernel& kernel, const Launch& launch) {
  return Grid(program, kernel, launch).run();
}

}  // namespace fxfarm::testing::ptx
