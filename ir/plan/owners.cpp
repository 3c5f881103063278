#include "ir/plan/owners.hpp"

#include <numeric>

namespace fxfarm::ir {
namespace {

/// The value whose memory the step's results are in, if they have none of their own.
std::optional<ValueId> viewed_value(const Step& step) {
  if (step.kind == StepKind::view) return step.operands[0];
  if (step.kind == StepKind::call && step.view) return step.args[0].value();
  return std::nullopt;
}

}  // namespace

std::vector<ValueId> memory_owners(const Plan& plan) {
  std::vector<ValueId> owners(plan.types.size());
  std::iota(owners.begin(), owners.end(), 0);
  for (const Step& step : plan.steps) {
    const std::optional<ValueId> viewed = viewed_value(step);
    for (const ValueId result : step.results) owners[result] = viewed ? owners[*viewed] : result;
  }
  return owners;
}

}  // namespace fxfarm::ir
