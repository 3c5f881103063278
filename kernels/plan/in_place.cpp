#include "kernels/plan/in_place.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "ir/owners.hpp"

namespace fxfarm::kernels {
namespace {

using ir::InstrKind;
using ir::StepKind;
using ir::ValueId;

/// For an op that copies its first argument and changes a few elements, the overload that spares the copy.
std::optional<std::string> in_place_op(const ir::Step& step) {
  static const std::set<std::string_view> scatters = {"aten.index_add.default", "aten.index_copy.default",
                                                      "aten.index_put.default", "aten.scatter.src",
                                                      "aten.scatter.value",     "aten.scatter_add.default"};
  if (step.kind != StepKind::call || !scatters.contains(step.op)) return std::nullopt;
  return std::string(step.op).insert(step.op.rfind('.'), "_");
}

/// Whether each element of `read` is loaded only at the point that stores the same element of `written`.
bool reads_in_step(const ir::Nest& nest, std::int32_t read, std::int32_t written) {
  const auto store = std::ranges::find_if(
      nest.body, [&](const ir::Instr& instr) { return is_access(instr) && instr.buffer == written; });
  for (auto load = nest.body.begin(); load != nest.body.end(); ++load) {
    if (load->kind != InstrKind::load || load->buffer != read) continue;
    if (store == nest.body.end() || load > store || load->index != store->index) return false;
    if (std::ranges::any_of(nest.loops, &ir::Loop::reduction)) return false;
  }
  return true;
}

/// Makes the loads of `read` use `written`, and drops the nests that then copy elements onto themselves.
void share_buffer(ir::Kernel& kernel, std::int32_t read, std::int32_t written) {
  for (ir::Nest& nest : kernel.nests) {
    for (ir::Instr& instr : nest.body) {
      if (!is_access(instr)) continue;
      if (instr.buffer == read) instr.buffer = written;
      if (instr.buffer > read) --instr.buffer;
    }
  }
  kernel.buffers.erase(kernel.buffers.begin() + read);
  const auto is_idle = [](const ir::Nest& nest) {
    return nest.body.size() == 2 && nest.body[0].kind == InstrKind::load && nest.body[0].buffer == nest.body[1].buffer;
  };
  if (!std::ranges::all_of(kernel.nests, is_idle)) std::erase_if(kernel.nests, is_idle);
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
    return of(value).last_read <= at && of(value).exits == 0 && !old.exotic && !fresh.exotic &&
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
      if (!redirect(step, result, target->second)) return false;
      of(result).lies_in_target = true;
      if (of(result).is_viewed || of(result).last_read > at) {
        views.push_back({.kind = StepKind::view, .results = {result}, .operands = {target->second}});
      }
      return true;
    });
    return views;
  }

  bool redirect(ir::Step& step, ValueId result, ValueId input) {
    ir::Kernel& kernel = draft_.kernels[step.kernel].kernel;
    const auto buffer_of = [&](ValueId value) {
      return static_cast<std::int32_t>(std::ranges::find(step.operands, value) - step.operands.begin());
    };
    const std::int32_t written = buffer_of(result);
    const std::int32_t read = buffer_of(input);
    const bool is_read = read < std::ssize(step.operands);
    const auto in_step = [&](const ir::Nest& nest) { return reads_in_step(nest, read, written); };
    if (count_aliases(step.operands, input) != (is_read ? 1 : 0)) return false;
    if (is_read && (kernel.product || kernel.attention || !std::ranges::all_of(kernel.nests, in_step))) return false;
    step.operands[written] = input;
    if (is_read) {
      share_buffer(kernel, read, written);
      step.operands.erase(step.operands.begin() + read);
    }
    return true;
  }

  Draft& draft_;
  ir::Plan& plan_;
  std::vector<ValueId> roots_;
  std::vector<Facts> facts_;
  /// The input that a value is the new content of, if that is all that the caller gets the value for.
  std::map<ValueId, ValueId> targets_;
};

}  // namespace

void update_in_place(Draft& draft, std::span<const ir::Mutation> mutations) { Updater(draft, mutations).run(); }

}  // namespace fxfarm::kernels
