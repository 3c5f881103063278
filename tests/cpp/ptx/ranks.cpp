// Ranks instructions so that a join follows all its ways in, and a loop's exit follows the whole loop.
// Running the lowest rank first then reconverges lanes as a GPU does, wherever LLVM has placed the blocks.
#include <algorithm>

#include "ptx/program.hpp"

namespace fxfarm::testing::ptx {
namespace {

struct Block {
  int begin = 0, end = 0;
  std::vector<int> successors;
  /// Zero until the search reaches it.
  int discovery = 0;
  bool is_on_stack = false;
};

std::vector<Block> blocks_of(const std::vector<Instruction>& code) {
  const int size = static_cast<int>(code.size());
  const auto jumps = [](const Instruction& at) { return at.flow == Flow::Branch || at.flow == Flow::Exit; };
  std::vector<bool> is_leader(size);
  for (int at = 0; at < size; ++at) {
    if (at == 0 || jumps(code[at - 1])) is_leader[at] = true;
    if (code[at].flow == Flow::Branch) is_leader[code[at].target] = true;
  }
  std::vector<Block> blocks;
  std::vector<int> block_at(size);
  for (int at = 0; at < size; ++at) {
    if (is_leader[at]) blocks.push_back({.begin = at, .successors = {}});
    blocks.back().end = at + 1;
    block_at[at] = static_cast<int>(blocks.size()) - 1;
  }
  for (Block& block : blocks) {
    const Instruction& last = code[block.end - 1];
    if (last.flow == Flow::Branch) block.successors.push_back(block_at[last.target]);
    if (!jumps(last) || last.guard != kNoSlot) block.successors.push_back(block_at[block.end]);
  }
  return blocks;
}

class Ranker {
 public:
  explicit Ranker(std::vector<Instruction>& code) : code_(code), blocks_(blocks_of(code)) {}

  /// Ranks the undiscovered blocks that `roots` reach. A loop is its head, then its rest in the same way.
  void rank_from(const std::vector<int>& roots) {
    std::vector<Component> components;
    for (const int root : roots)
      if (blocks_[root].discovery == 0) search(root, components);
    for (auto component = components.rbegin(); component != components.rend(); ++component) {
      const Block& head = blocks_[component->front()];
      for (int at = head.begin; at < head.end; ++at) code_[at].rank = next_rank_++;
      for (const int member : std::span(*component).subspan(1)) blocks_[member].discovery = 0;
      rank_from(head.successors);
    }
  }

 private:
  /// Blocks that all reach each other, with the one that was entered first in front.
  using Component = std::vector<int>;

  /// Tarjan's algorithm, which finds the last component first. Returns the earliest discovery that `index` reaches.
  int search(int index, std::vector<Component>& components) {
    Block& block = blocks_[index];
    int earliest = block.discovery = ++discoveries_;
    const std::size_t depth = stack_.size();
    stack_.push_back(index);
    block.is_on_stack = true;
    for (const int next : block.successors) {
      if (blocks_[next].discovery == 0) {
        earliest = std::min(earliest, search(next, components));
      } else if (blocks_[next].is_on_stack) {
        earliest = std::min(earliest, blocks_[next].discovery);
      }
    }
    if (earliest == block.discovery) {
      for (const int member : components.emplace_back(stack_.begin() + depth, stack_.end()))
        blocks_[member].is_on_stack = false;
      stack_.resize(depth);
    }
    return earliest;
  }

  std::vector<Instruction>& code_;
  std::vector<Block> blocks_;
  std::vector<int> stack_;
  int discoveries_ = 0, next_rank_ = 0;
};

}  // namespace

void rank_instructions(std::vector<Instruction>& code) { Ranker(code).rank_from({0}); }

}  // namespace fxfarm::testing::ptx
