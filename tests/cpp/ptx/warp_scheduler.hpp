// Runs one warp, whose lanes part at branches and meet again.
#pragma once

#include <span>
#include <vector>

#include "ptx/instruction.hpp"

namespace fxfarm::testing::ptx {

class WarpScheduler {
 public:
  WarpScheduler(std::span<const Instruction> code, Warp warp, Mask lanes) : code_(code), warp_(warp), lanes_(lanes) {}

  void start();
  /// Returns the barrier that all the lanes have reached, or null once all have exited. The next call passes it.
  const Instruction* run_to_barrier();

  const Warp& warp() const { return warp_; }
  /// The instruction to blame for a fault.
  const Instruction& current() const { return code_[current_]; }

 private:
  /// The lanes that are at one instruction.
  struct Group {
    int position = 0;
    Mask lanes = 0;
    bool is_waiting = false;
  };

  void enqueue(Group group);
  void run_group(Group group, int rival_rank);
  Mask enabled_lanes(const Instruction& instruction, Mask lanes) const;
  Mask lanes_ready_to_shuffle(const Instruction& instruction, Mask arrived) const;
  Mask take_waiting_at(int position);
  const Instruction* pass_barrier();

  std::span<const Instruction> code_;
  Warp warp_;
  Mask lanes_;
  /// By ascending rank.
  std::vector<Group> groups_;
  int current_ = 0;
};

}  // namespace fxfarm::testing::ptx
