#include "kernels/plan/passes.hpp"

#include <algorithm>

#include "ir/ops.hpp"
#include "ir/plan/owners.hpp"
#include "kernels/lowering/windows.hpp"
#include "kernels/lowering/write_ops.hpp"
#include "kernels/plan/buffers.hpp"

namespace fxfarm::kernels {
namespace {

bool is_write(const Step& step) { return step.kind == StepKind::call && step.op == write_op; }

class Placer {
 public:
  Placer(Draft& draft, const Sizes& sizes)
      : draft_(draft),
        plan_(draft.plan),
        sizes_(sizes),
        roots_(ir::memory_owners(plan_)),
        defined_at_(plan_.types.size(), -1),
        facts_(plan_.types.size()) {
    for (int at = 0; at < std::ssize(plan_.steps); ++at) note(at);
    for (const ValueId output : ir::values_in(plan_.outputs)) ++of(output).exits;
  }

  /// An input may be overwritten by a chain that ends in its new value, if the caller gets nothing else of that chain.
  void allow(ValueId input, ValueId new_value) {
    if (of(new_value).exits != 1) return;
    ValueId root = roots_[new_value];
    while (defined_at_[root] >= 0 && is_write(plan_.steps[defined_at_[root]])) {
      const int at = defined_at_[root];
      root = roots_[plan_.steps[at].args[0].value()];
      if (!is_last_use(root, at)) return;
    }
    if (root == input) of(input).is_ours = true;
  }

  void run() {
    std::vector<std::vector<Step>> replacements(plan_.steps.size());
    for (int at = 0; at < std::ssize(plan_.steps); ++at) {
      if (is_write(plan_.steps[at])) replacements[at] = place(at);
    }
    std::vector<Step> steps;
    for (std::size_t at = 0; at < replacements.size(); ++at) {
      if (replacements[at].empty()) steps.push_back(std::move(plan_.steps[at]));
      std::ranges::move(replacements[at], std::back_inserter(steps));
    }
    plan_.steps = std::move(steps);
  }

 private:
  struct Touch {
    int at = 0;
    ValueId value = 0;
  };
  /// Of a tensor and all its views together.
  struct Facts {
    std::vector<Touch> touches;
    /// How often it is an output, or goes to a step that may keep it.
    int exits = 0;
    bool is_ours = false;
  };

  Facts& of(ValueId value) { return facts_[roots_[value]]; }

  bool is_last_use(ValueId value, int at) { return of(value).exits == 0 && of(value).touches.back().at == at; }

  void note(int at) {
    const Step& step = plan_.steps[at];
    const bool is_own = step.kind == StepKind::kernel || is_write(step);
    const bool is_known = step.kind == StepKind::call && (ir::find_op(step.op) || in_place_overload(step.op));
    for (const ValueId result : step.results) {
      defined_at_[result] = at;
      facts_[result].is_ours = is_own || is_known;
    }
    if (step.kind == StepKind::view) return;
    for (const ValueId operand : operands_of(step)) {
      of(operand).touches.push_back({at, operand});
      if (!is_own && !step.op.starts_with("aten.")) ++of(operand).exits;
    }
  }

  ValueId add_value(ir::Type type) {
    plan_.types.push_back(std::move(type));
    return static_cast<ValueId>(plan_.types.size()) - 1;
  }

  static Step view(ValueId result, ValueId base) {
    return {.kind = StepKind::view, .results = {result}, .operands = {base}};
  }

  Step copy(ValueId window, ValueId piece) {
    const ValueId unused = add_value(plan_.types[window]);
    return {.results = {unused}, .op = "aten.copy_.default", .args = {Ref{window}, Ref{piece}, false}, .view = true};
  }

  std::vector<Step> place(int at) {
    const Step& write = plan_.steps[at];
    const ValueId old = write.args[0].value();
    const ValueId result = write.results[0];
    const bool in_place = of(old).is_ours && is_last_use(old, at);
    const Step clone{.results = {result}, .op = "aten.clone.default", .args = {Ref{old}, {}}};
    if (write.args.size() == 1) return {in_place ? view(result, old) : clone};

    const ValueId window = write.args[1].value();
    const ValueId piece = write.args[2].value();
    if (!in_place) {
      const ValueId new_window = add_value(plan_.types[window]);
      return {clone, view(new_window, result), copy(new_window, piece)};
    }
    if (compute_in(window, piece, at)) return {view(result, old)};
    return {copy(window, piece), view(result, old)};
  }

  /// Lets the step that makes `piece` put it into `window`, if no step until the write at `end` can tell.
  bool compute_in(ValueId window, ValueId piece, int end) {
    const int begin = defined_at_[piece];
    const auto is_foreign = [&](const Touch& touch) { return touch.at != begin && touch.at != end; };
    if (roots_[piece] != piece || begin < defined_at_[window] || of(piece).exits > 0) return false;
    if (std::ranges::any_of(of(piece).touches, is_foreign)) return false;

    Step& step = plan_.steps[begin];
    const ir::Type& place = plan_.types[window];
    std::optional<ValueId> same;
    for (const auto& [at, value] : of(window).touches) {
      if (at < begin || at == end) continue;
      if (at == begin && !same && is_same_window(plan_.types[value], place)) {
        same = value;
      } else if ((at == begin && step.kind != StepKind::kernel) || !are_disjoint(plan_.types[value], place, sizes_)) {
        return false;
      }
    }
    if (step.kind == StepKind::kernel) {
      if (!ir::same_layout(plan_.types[piece], place) || !redirect(draft_, step, piece, window, same)) return false;
      std::erase(step.results, piece);
      return true;
    }
    std::optional<std::string> op = in_place_overload(step.op);
    if (!op || !same || step.args[0].value() != *same) return false;
    step.op = std::move(*op);
    step.view = true;
    plan_.types[piece] = place;
    return true;
  }

  Draft& draft_;
  ir::Plan& plan_;
  const Sizes& sizes_;
  /// These three are by value. Each write counts as making a tensor of its own.
  std::vector<ValueId> roots_;
  std::vector<int> defined_at_;
  std::vector<Facts> facts_;
};

}  // namespace

void place_writes(Draft& draft) {
  if (std::ranges::none_of(draft.plan.steps, is_write)) return;
  const std::span mutations = draft.mutations;
  Placer placer(draft, *draft.sizes);
  for (std::size_t k = 0; k < mutations.size(); ++k) {
    if (!mutations[k].differentiable)
      placer.allow(draft.plan.inputs.at(mutations[k].input), draft.plan.outputs[k].value());
  }
  placer.run();
}

}  // namespace fxfarm::kernels
