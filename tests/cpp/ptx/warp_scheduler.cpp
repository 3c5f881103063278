#include "ptx/warp_scheduler.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "ptx/emulator.hpp"

namespace fxfarm::testing::ptx {

void WarpScheduler::start() { groups_.assign(1, {0, lanes_}); }

void WarpScheduler::enqueue(Group group) {
  if (group.lanes == 0) return;
  const int rank = code_[group.position].rank;
  const auto place =
      std::find_if(groups_.begin(), groups_.end(), [&](Group other) { return code_[other.position].rank >= rank; });
  if (place != groups_.end() && place->position == group.position) {
    // Those that wait here try again with the newcomers.
    *place = {group.position, group.lanes | place->lanes};
  } else {
    groups_.insert(place, group);
  }
}

Mask WarpScheduler::enabled_lanes(const Instruction& instruction, Mask lanes) const {
  if (instruction.guard == kNoSlot) return lanes;
  const Lanes& guard = warp_[instruction.guard];
  Mask set = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) set |= static_cast<Mask>(guard[lane] & 1) << lane;
  return lanes & (instruction.guard_negated ? ~set : set);
}

Mask WarpScheduler::lanes_ready_to_shuffle(const Instruction& instruction, Mask arrived) const {
  const Lanes& masks = warp_[instruction.inputs[instruction.input_count - 1]];
  Mask ready = 0;
  for (Mask rest = arrived; rest != 0;) {
    const int first = std::countr_zero(rest);
    const Mask members = static_cast<Mask>(masks[first]) & lanes_;
    if ((members >> first & 1) == 0) throw Fault(fmt::format("lane {} is not in its own shuffle's mask", first));
    for_lanes(members & arrived, [&](int lane) {
      if ((masks[lane] & lanes_) != members) throw Fault("the lanes of a shuffle disagree on its mask");
    });
    if ((members & ~arrived) == 0) ready |= members;
    rest &= ~members;
  }
  return ready;
}

/// Runs until the group splits, waits, or is no longer the one that is furthest behind.
void WarpScheduler::run_group(Group group, int rival_rank) {
  int position = group.position;
  do {
    current_ = position;
    const Instruction& instruction = code_[position];
    const Mask enabled = enabled_lanes(instruction, group.lanes);
    if (enabled == 0) {
      ++position;
    } else if (instruction.flow == Flow::Next) {
      instruction.execute(instruction, warp_, enabled);
      ++position;
    } else if (instruction.flow == Flow::Branch && enabled == group.lanes && groups_.empty()) {
      position = instruction.target;
    } else {
      Mask onwards = group.lanes & ~enabled;
      if (instruction.flow == Flow::Branch) {
        enqueue({instruction.target, enabled});
      } else if (instruction.flow != Flow::Exit) {
        const Mask arrived = enabled | take_waiting_at(position);
        const Mask ready = instruction.flow == Flow::Shuffle ? lanes_ready_to_shuffle(instruction, arrived) : 0;
        if (ready != 0) instruction.execute(instruction, warp_, ready);
        enqueue({position, arrived & ~ready, true});
        onwards |= ready;
      }
      return enqueue({position + 1, onwards});
    }
  } while (code_[position].rank < rival_rank);
  enqueue({position, group.lanes});
}

Mask WarpScheduler::take_waiting_at(int position) {
  const auto found =
      std::find_if(groups_.begin(), groups_.end(), [&](Group group) { return group.position == position; });
  if (found == groups_.end()) return 0;
  const Mask lanes = found->lanes;
  groups_.erase(found);
  return lanes;
}

const Instruction* WarpScheduler::pass_barrier() {
  for (const Group& group : groups_) {
    current_ = group.position;
    if (group.lanes != lanes_)
      throw Fault(fmt::format("some threads never reach a {}: only the lanes {:#010x} of warp {} do",
                              current().flow == Flow::Barrier ? "barrier" : "shuffle", group.lanes,
                              warp_.first_thread / kWarpSize));
  }
  groups_.assign(1, {current_ + 1, lanes_});
  return &current();
}

const Instruction* WarpScheduler::run_to_barrier() {
  const auto can_run = [](Group group) { return !group.is_waiting; };
  while (!groups_.empty()) {
    const auto chosen = std::find_if(groups_.begin(), groups_.end(), can_run);
    if (chosen == groups_.end()) return pass_barrier();
    const Group group = *chosen;
    groups_.erase(chosen);
    const auto rival = std::find_if(groups_.begin(), groups_.end(), can_run);
    run_group(group, rival == groups_.end() ? std::numeric_limits<int>::max() : code_[rival->position].rank);
  }
  return nullptr;
}

}  // namespace fxfarm::testing::ptx
