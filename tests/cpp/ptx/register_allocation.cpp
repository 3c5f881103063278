// Packs a kernel's registers into few slots. LLVM names thousands, which would fit no cache and take long to poison.
#include <unordered_map>
#include <unordered_set>

#include "ptx/program.hpp"

namespace fxfarm::testing::ptx {
namespace {

/// A run of instructions that is entered only at its top.
using Region = std::span<Instruction>;

std::vector<Region> regions_of(std::vector<Instruction>& code) {
  std::vector<bool> is_target(code.size());
  for (const Instruction& instruction : code)
    if (instruction.flow == Flow::Branch) is_target[instruction.target] = true;
  std::vector<Region> regions;
  for (std::size_t begin = 0, end = 1; end <= code.size(); ++end) {
    if (end < code.size() && !is_target[end]) continue;
    regions.emplace_back(&code[begin], end - begin);
    begin = end;
  }
  return regions;
}

template <class Visit>
void for_each_read(Instruction& instruction, Visit visit) {
  if (instruction.guard != kNoSlot) visit(instruction.guard);
  for (Slot& input : instruction.read()) visit(input);
}

template <class Visit>
void for_each_operand(Instruction& instruction, Visit visit) {
  for_each_read(instruction, visit);
  for (Slot& output : instruction.written()) visit(output);
}

using Slots = std::unordered_map<Slot, Slot>;

/// A register that some region reads before it has written it keeps one slot throughout.
Slots assign_lasting_slots(const Program& program, const std::vector<Region>& regions, Kernel& kernel) {
  Slots lasting;
  for (const Region region : regions) {
    std::unordered_set<Slot> written;
    for (Instruction& instruction : region) {
      for_each_read(instruction, [&](Slot name) {
        if (!written.contains(name) && lasting.emplace(name, kernel.initialised.size()).second)
          kernel.initialised.push_back(program.registers[name]);
      });
      if (instruction.guard == kNoSlot) written.insert(instruction.written().begin(), instruction.written().end());
    }
  }
  return lasting;
}

/// Returns the number of slots that the region needs.
int assign_slots(Region region, const Slots& lasting) {
  std::unordered_map<Slot, int> remaining_uses;
  for (Instruction& instruction : region) for_each_operand(instruction, [&](Slot name) { ++remaining_uses[name]; });

  int slot_count = static_cast<int>(lasting.size());
  Slots temporary;
  std::vector<Slot> free, released;
  for (Instruction& instruction : region) {
    for_each_operand(instruction, [&](Slot& operand) {
      const Slot name = operand;
      if (const auto found = lasting.find(name); found != lasting.end()) {
        operand = found->second;
        return;
      }
      if (!temporary.contains(name)) {
        if (free.empty()) free.push_back(slot_count++);
        temporary[name] = free.back();
        free.pop_back();
      }
      operand = temporary[name];
      if (--remaining_uses[name] == 0) released.push_back(operand);
    });
    // Only now, so that no output overwrites an input that its handler still needs.
    free.insert(free.end(), released.begin(), released.end());
    released.clear();
  }
  return slot_count;
}

}  // namespace

void allocate_registers(const Program& program, Kernel& kernel) {
  const std::vector<Region> regions = regions_of(kernel.code);
  const Slots lasting = assign_lasting_slots(program, regions, kernel);
  for (const Region region : regions) kernel.slot_count = std::max(kernel.slot_count, assign_slots(region, lasting));
}

}  // namespace fxfarm::testing::ptx
