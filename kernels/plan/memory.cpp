#include "kernels/plan/memory.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <utility>

#include "ir/ops.hpp"
#include "kernels/plan/draft.hpp"

namespace fxfarm::kernels {
namespace {

constexpr int forever = std::numeric_limits<int>::max();

void add_allocations(ir::Plan& plan) {
  std::vector<ir::Step> steps;
  for (ir::Step& step : plan.steps) {
    if (step.kind == StepKind::kernel) {
      for (const ValueId result : std::exchange(step.results, {})) {
        steps.push_back({.kind = StepKind::allocate, .results = {result}});
      }
    }
    steps.push_back(std::move(step));
  }
  plan.steps = std::move(steps);
}

/// Whether the step is done with its operands when it returns, and gives back no part of them.
bool only_borrows(const ir::Step& step) {
  if (step.kind != StepKind::call) return step.kind == StepKind::kernel || step.kind == StepKind::view;
  return !step.view && ir::find_op(step.op) != nullptr;
}

/// By value. A tensor lives as long as its views do.
struct Lives {
  std::vector<int> last_step;
  std::vector<bool> escapes;
};

Lives lives_of(const ir::Plan& plan) {
  Lives lives{std::vector<int>(plan.types.size(), -1), std::vector<bool>(plan.types.size())};
  for (const ValueId value : ir::values_in(plan.outputs)) {
    lives.last_step[value] = forever;
    lives.escapes[value] = true;
  }
  int done_at = 0;  // A kernel of a batch runs with the last one.
  for (int at = static_cast<int>(plan.steps.size()) - 1; at >= 0; --at) {
    const ir::Step& step = plan.steps[at];
    if (!step.joins_next && step.kind != StepKind::allocate) done_at = at;
    for (const ValueId result : step.results) lives.last_step[result] = std::max(lives.last_step[result], at);
    const bool is_view = step.kind == StepKind::view;
    const int needed_until = is_view ? lives.last_step[step.results[0]] : done_at;
    const bool lets_out = is_view ? lives.escapes[step.results[0]] : !only_borrows(step);
    for (const ValueId operand : operands_of(step)) {
      lives.last_step[operand] = std::max(lives.last_step[operand], needed_until);
      if (lets_out) lives.escapes[operand] = true;
    }
  }
  return lives;
}

/// Hands out ranges of one block. Taking the smallest gap that fits keeps the block small and its lines in the cache.
class Packer {
 public:
  std::int64_t take(std::int64_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      close(offset);
      open(offset + bytes, size - bytes);
      return offset;
    }
    std::int64_t offset = end_;
    if (const auto last = gap_before(end_)) close(offset = *last);
    end_ = offset + bytes;
    return offset;
  }

  void give_back(std::int64_t offset, std::int64_t bytes) {
    if (gaps_.contains(offset + bytes)) bytes += close(offset + bytes);
    if (const auto before = gap_before(offset)) bytes += close(offset = *before);
    open(offset, bytes);
  }

  std::int64_t size() const { return end_; }

 private:
  std::optional<std::int64_t> gap_before(std::int64_t offset) const {
    auto gap = gaps_.lower_bound(offset);
    if (gap == gaps_.begin()) return std::nullopt;
    --gap;
    return gap->first + gap->second == offset ? std::optional(gap->first) : std::nullopt;
  }

  void open(std::int64_t offset, std::int64_t bytes) {
    if (bytes == 0) return;
    gaps_[offset] = bytes;
    by_size_.insert({bytes, offset});
  }

  std::int64_t close(std::int64_t offset) {
    const std::int64_t bytes = gaps_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<std::int64_t, std::int64_t> gaps_;
  std::set<std::pair<std::int64_t, std::int64_t>> by_size_;
  std::int64_t end_ = 0;
};

/// Tensors of constant size are packed into one block. Each other block holds one tensor at a time.
class Arena {
 public:
  Arena(ir::Plan& plan, const Sizes& sizes) : plan_(plan), sizes_(sizes) {}

  void place(ir::Step& allocation) {
    const ir::Expr bytes = bytes_of(allocation);
    if (!bytes.is_constant()) {
      allocation.block = symbolic_block(bytes);
      return;
    }
    if (!packed_block_) packed_block_ = add_block(0);
    allocation.block = packed_block_;
    allocation.offset = packer_.take(bytes.value());
    plan_.blocks[*packed_block_] = packer_.size();
  }

  void vacate(const ir::Step& allocation) {
    if (allocation.block == packed_block_) {
      packer_.give_back(allocation.offset, bytes_of(allocation).value());
    } else {
      vacant_[plan_.blocks[*allocation.block]].push_back(*allocation.block);
    }
  }

 private:
  ir::Expr bytes_of(const ir::Step& allocation) const {
    const ir::Type& type = plan_.types[allocation.results[0]];
    const ir::Expr bytes = type.span() * ir::byte_size(type.dtype);
    return bytes.is_constant() ? ir::ceil_div(ir::max(bytes, 1), ir::buffer_alignment) * ir::buffer_alignment : bytes;
  }

  std::int32_t add_block(const ir::Expr& bytes) {
    plan_.blocks.push_back(bytes);
    return static_cast<std::int32_t>(plan_.blocks.size()) - 1;
  }

  /// The smallest vacant block that is sure to be large enough, or else a new one.
  std::int32_t symbolic_block(const ir::Expr& bytes) {
    auto best = vacant_.find(bytes);
    const bool exact = best != vacant_.end();
    for (auto other = vacant_.begin(); !exact && other != vacant_.end(); ++other) {
      const bool smaller = best == vacant_.end() || sizes_.estimate(other->first) < sizes_.estimate(best->first);
      if (smaller && sizes_.at_most(bytes, other->first)) best = other;
    }
    if (best == vacant_.end()) return add_block(bytes);
    const std::int32_t block = best->second.back();
    best->second.pop_back();
    if (best->second.empty()) vacant_.erase(best);
    return block;
  }

  ir::Plan& plan_;
  const Sizes& sizes_;
  Packer packer_;
  std::optional<std::int32_t> packed_block_;
  std::map<ir::Expr, std::vector<std::int32_t>> vacant_;
};

}  // namespace

void plan_memory(ir::Plan& plan, const Sizes& sizes) {
  add_allocations(plan);
  const Lives lives = lives_of(plan);
  for (ValueId value = 0; value < std::ssize(plan.types); ++value) {
    const int last = lives.last_step[value];
    if (last >= 0 && last != forever) plan.steps[last].release.push_back(value);
  }

  Arena arena(plan, sizes);
  std::vector<const ir::Step*> placed(plan.types.size());
  for (ir::Step& step : plan.steps) {
    if (step.kind == StepKind::allocate && !lives.escapes[step.results[0]] &&
        !sizes.data_dependent(plan.types[step.results[0]])) {
      arena.place(step);
      placed[step.results[0]] = &step;
    }
    for (const ValueId value : step.release) {
      if (placed[value]) arena.vacate(*placed[value]);
    }
  }
}

}  // namespace fxfarm::kernels
