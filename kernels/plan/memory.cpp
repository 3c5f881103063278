#include "kernels/plan/memory.hpp"

#include <limits>

namespace fxfarm::kernels {
namespace {

constexpr int forever = std::numeric_limits<int>::max();

/// For each value, the last step that needs it or a view of it.
std::vector<int> last_uses(const ir::Plan& plan) {
  std::vector<int> last(plan.types.size(), -1);
  for (int at = 0; at < std::ssize(plan.steps); ++at) {
    const ir::Step& step = plan.steps[at];
    for (const auto& values : {step.results, step.operands, ir::values_in(step.args)}) {
      for (ir::ValueId value : values) last[value] = at;
    }
  }
  for (ir::ValueId value : ir::values_in(plan.outputs)) last[value] = forever;
  for (auto step = plan.steps.rbegin(); step != plan.steps.rend(); ++step) {
    if (step->kind != ir::StepKind::view) continue;
    last[step->operands[0]] = std::max(last[step->operands[0]], last[step->results[0]]);
  }
  return last;
}

}  // namespace

void plan_memory(ir::Plan& plan) {
  const std::vector<int> last = last_uses(plan);
  for (ir::ValueId value = 0; value < std::ssize(last); ++value) {
    if (last[value] >= 0 && last[value] != forever) plan.steps[last[value]].release.push_back(value);
  }
}

}  // namespace fxfarm::kernels
