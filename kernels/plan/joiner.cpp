#include "kernels/plan/joiner.hpp"

#include <algorithm>

#include "ir/plan/owners.hpp"
#include "kernels/lowering/write_ops.hpp"
#include "kernels/plan/binding.hpp"

namespace fxfarm::kernels {
namespace {

/// A kernel is put off past at most so many steps that do work, since its operands stay alive meanwhile.
constexpr int most_steps_passed = 12;

bool defines(const ir::Step& step, ValueId value) { return std::ranges::count(step.results, value) > 0; }

}  // namespace

Joiner::Joiner(Draft& draft)
    : draft_(draft),
      roots_(ir::memory_owners(draft.plan)),
      steps_(std::move_iterator(draft.plan.steps.begin()), std::move_iterator(draft.plan.steps.end())),
      readers_(roots_.size()) {
  for (const ir::Step& step : steps_) {
    if (step.kind == StepKind::view) continue;
    for (const ValueId operand : operands_of(step)) readers_[roots_[operand]] += defines(step, operand) ? 0 : 1;
  }
  for (const ValueId output : ir::values_in(draft.plan.outputs)) ++readers_[roots_[output]];
}

void Joiner::finish() {
  draft_.plan.steps.assign(std::move_iterator(steps_.begin()), std::move_iterator(steps_.end()));
}

bool Joiner::touches(const ir::Step& step, ValueId value) const {
  return std::ranges::any_of(operands_of(step), [&](ValueId operand) { return roots_[operand] == roots_[value]; });
}

bool Joiner::needs(const ir::Step& step, const ir::Step& earlier) const {
  return std::ranges::any_of(earlier.results, [&](ValueId result) { return touches(step, result); });
}

bool Joiner::offer_earlier(Place second, const std::function<bool(Place first)>& join) {
  if (!is_fusible(*second)) return false;
  int passed = 0;
  for (auto first = second; first != steps_.begin() && passed <= most_steps_passed;) {
    if ((--first)->kind != StepKind::view) ++passed;
    if (is_fusible(*first) && drafted(*first).kernel.parallel == drafted(*second).kernel.parallel && join(first))
      return true;
  }
  return false;
}

std::vector<ValueId> Joiner::overwritten_by(const ir::Step& step) {
  if (step.kind != StepKind::kernel)
    return step.view || !step.regions.empty() || step.op == write_op ? operands_of(step) : std::vector<ValueId>();
  std::vector<ValueId> values;
  for (std::size_t k = 0; k < step.operands.size(); ++k) {
    if (drafted(step).kernel.buffers[k].written && !defines(step, step.operands[k])) values.push_back(step.operands[k]);
  }
  return values;
}

bool Joiner::conflict(const ir::Step& a, const ir::Step& b) {
  return std::ranges::any_of(overwritten_by(a), [&](ValueId value) { return touches(b, value); }) ||
         std::ranges::any_of(overwritten_by(b), [&](ValueId value) { return touches(a, value); });
}

bool Joiner::can_wait(Place first, Place second) {
  return !conflict(*first, *second) && std::none_of(std::next(first), second, [&](const ir::Step& step) {
    return step.kind != StepKind::view && (needs(step, *first) || conflict(step, *first));
  });
}

void Joiner::replace(Place first, Place second, ir::Kernel kernel, bool keeps_results) {
  const auto after = std::next(second);
  for (auto next = std::next(first); next != second;) {
    const auto step = next++;
    if (!needs(*step, *first)) continue;
    keeps_results ? steps_.splice(after, steps_, step) : void(steps_.erase(step));
  }
  if (keeps_results) second->results.insert(second->results.end(), first->results.begin(), first->results.end());
  DraftKernel& joined = drafted(*second);
  joined.kernel = bind_to_step(std::move(kernel), *second, draft_.plan.types);
  joined.name = drafted(*first).name + "_" + joined.name;
  std::ranges::copy(drafted(*first).sources, std::back_inserter(joined.sources));
  steps_.erase(first);
}

}  // namespace fxfarm::kernels
