#include "kernels/plan/passes.hpp"

#include <algorithm>
#include <map>

#include "ir/plan/owners.hpp"
#include "kernels/lowering/write_ops.hpp"
#include "kernels/plan/buffers.hpp"

namespace fxfarm::kernels {
namespace {

std::optional<std::string> in_place_op(const ir::Step& step) {
  return step.kind == StepKind::call ? in_place_overload(step.op) : std::nullopt;
}

class Updater {
 public:
  Updater(Draft& draft, std::span<const ir::Mutation> mutations)
      : draft_(draft), plan_(draft.plan), roots_(ir::memory_owners(plan_)), facts_(plan_.types.size()) {
    for (int at = 0; at < std::ssize(plan_.steps); ++at) note(at);
    for (const ValueId output : ir::values_in(plan_.outputs)) ++of(output).exits;
    for (std::size_t k = 0; k < mutations.size(); ++k) {
      const ValueId input = plan_.inputs.at(mutations[k].input);
      const ValueId result = plan_.outputs[k].value();
      if (!mutations[k].differentiable && of(result).exits == 1) targets_[result] = input;
    }
  }

  void run() {
    std::vector<ir::Step> steps;
    for (int at = 0; at < std::ssize(plan_.steps); ++at) {
      ir::Step& step = plan_.steps[at];
      std::vector<ir::Step> views;
      if (step.kind == StepKind::kernel) views = update_kernel(step, at);
      if (auto op = in_place_op(step); op && may_scatter_in_place(step, at)) {
        step.op = std::move(*op);
        step.view = true;
      }
      steps.push_back(std::move(step));
      std::ranges::move(views, std::back_inserter(steps));
    }
    plan_.steps = std::move(steps);
    // The runtime then has no view to make, and sees at once that there is nothing to write back.
    for (ir::Arg& output : plan_.outputs) {
      if (output.is_value() && of(output.value()).lies_in_target) output = ir::Ref{targets_.at(output.value())};
    }
  }

 private:
  /// Of a tensor and all its views together.
  struct Facts {
    int last_read = -1;
    /// How often it is an output, or goes to a branch or loop, whose results it may then be.
    int exits = 0;
    bool is_temporary = false;
    bool is_viewed = false;
    bool lies_in_target = false;
  };

  Facts& of(ValueId value) { return facts_[roots_[value]]; }

  void note(int at) {
    const ir::Step& step = plan_.steps[at];
    for (const ValueId result : step.results) {
      facts_[result].is_temporary = step.kind == StepKind::kernel || in_place_op(step);
    }
    if (step.kind == StepKind::view) {
      of(step.operands[0]).is_viewed = true;
      return;
    }
    for (const ValueId operand : operands_of(step)) {
      of(operand).last_read = at;
      // An op from outside ATen may keep what it is given.
      if (step.kind != StepKind::kernel && !step.op.starts_with("aten.")) ++of(operand).exits;
    }
  }

  /// Whether the step may leave `result` in the memory of `value`.
  bool may_overwrite(ValueId value, ValueId result, int at) {
    const ir::Type &old = plan_.types[value], &fresh = plan_.types[result];
    return of(value).last_read <= at && of(value).exits == 0 && !old.is_foreign() && !fresh.is_foreign() &&
           old.dtype == fresh.dtype && ir::is_dense(old) && ir::same_layout(old, fresh);
  }

  std::ptrdiff_t count_aliases(const std::vector<ValueId>& operands, ValueId root) const {
    return std::ranges::count_if(operands, [&](ValueId operand) { return roots_[operand] == root; });
  }

  bool may_scatter_in_place(const ir::Step& step, int at) {
    const ValueId self = step.args.at(0).value();
    const ValueId result = step.results.at(0);
    const auto target = targets_.find(result);
    const bool is_ours = facts_[self].is_temporary || (target != targets_.end() && target->second == self);
    return is_ours && may_overwrite(self, result, at) && count_aliases(operands_of(step), self) == 1;
  }

  /// Returns the steps that define the results which now lie in inputs, and which later steps use.
  std::vector<ir::Step> update_kernel(ir::Step& step, int at) {
    std::vector<ir::Step> views;
    std::erase_if(step.results, [&](ValueId result) {
      const auto target = targets_.find(result);
      if (target == targets_.end() || !may_overwrite(target->second, result, at)) return false;
      if (!write_to_input(step, result, target->second)) return false;
      of(result).lies_in_target = true;
      if (of(result).is_viewed || of(result).last_read > at) {
        views.push_back({.kind = StepKind::view, .results = {result}, .operands = {target->second}});
      }
      return true;
    });
    return views;
  }

  bool write_to_input(ir::Step& step, ValueId result, ValueId input) {
    const bool is_read = std::ranges::count(step.operands, input) > 0;
    return count_aliases(step.operands, input) == (is_read ? 1 : 0) &&
           redirect(draft_, step, result, input, is_read ? std::optional(input) : std::nullopt);
  }

  Draft& draft_;
  ir::Plan& plan_;
  std::vector<ValueId> roots_;
  std::vector<Facts> facts_;
  /// The input that a value is the new content of, if that is all that the caller gets the value for.
  std::map<ValueId, ValueId> targets_;
};

}  // namespace

void update_in_place(Draft& draft) { Updater(draft, draft.mutations).run(); }

}  // namespace fxfarm::kernels
