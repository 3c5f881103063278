#include "runtime/plan/schedule.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "ir/plan/owners.hpp"

namespace fxfarm::runtime {
namespace {

using ir::ValueId;

bool is_fixed(const ir::Type& type) {
  const auto constant = [](const ir::Expr& expr) { return expr.is_constant(); };
  return std::ranges::all_of(type.sizes, constant) && std::ranges::all_of(type.strides, constant) &&
         constant(type.offset);
}

struct ByLayout {
  bool operator()(const ir::Type* a, const ir::Type* b) const {
    return std::tie(a->dtype, a->offset, a->sizes, a->strides) < std::tie(b->dtype, b->offset, b->sizes, b->strides);
  }
};

std::vector<ValueId> defined_values(const ir::Plan& plan) {
  std::vector<ValueId> values = plan.inputs;
  for (const ir::Step& step : plan.steps) values.insert(values.end(), step.results.begin(), step.results.end());
  return values;
}

void assign_layouts(const ir::Plan& plan, Schedule& schedule) {
  std::map<const ir::Type*, std::int32_t, ByLayout> seen;
  for (const ValueId id : defined_values(plan)) {
    const ir::Type& type = plan.types[id];
    const bool fixed = is_fixed(type);
    const auto [entry, is_new] =
        seen.try_emplace(&type, fixed ? schedule.fixed_layouts.size() : schedule.symbolic_types.size());
    if (is_new && fixed) schedule.fixed_layouts.push_back(resolve(type, {}));
    if (is_new && !fixed) schedule.symbolic_types.push_back(&type);
    schedule.values[id].layout = entry->second;
    schedule.values[id].symbolic = !fixed;
  }
}

void follow_views(const ir::Plan& plan, std::span<const ValueId> owners, std::vector<ValueFacts>& values) {
  for (std::size_t i = 0; i < plan.inputs.size(); ++i) {
    values[plan.inputs[i]].holder = plan.inputs[i];
    values[plan.inputs[i]].lender = i;
  }
  for (const ir::Step& step : plan.steps) {
    for (const ValueId result : step.results) {
      const ValueFacts& owner = values[owners[result]];
      values[result].holder = step.kind == ir::StepKind::view ? values[step.operands[0]].holder : result;
      values[result].in_arena = owner.in_arena || (step.kind == ir::StepKind::allocate && step.block);
      values[result].lender = step.kind == ir::StepKind::constant ? ValueFacts::constant : owner.lender;
    }
  }
}

/// A tensor and its views are dropped together, once the last of them is released.
std::vector<std::vector<ValueId>> find_drops(const ir::Plan& plan, std::span<const ValueId> owners) {
  std::vector<std::vector<ValueId>> sharing(plan.types.size());
  for (const ValueId id : defined_values(plan)) sharing[owners[id]].push_back(id);
  std::vector<std::size_t> released(plan.types.size());
  std::vector<std::vector<ValueId>> drops(plan.steps.size());
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    for (const ValueId id : plan.steps[i].release) {
      const std::vector<ValueId>& group = sharing[owners[id]];
      if (++released[owners[id]] == group.size()) drops[i].insert(drops[i].end(), group.begin(), group.end());
    }
  }
  return drops;
}

}  // namespace

Schedule::Schedule(const ir::Plan& plan) : values(plan.types.size()) {
  const std::vector<ValueId> owners = ir::memory_owners(plan);
  assign_layouts(plan, *this);
  follow_views(plan, owners, values);
  drops = find_drops(plan, owners);
}

}  // namespace fxfarm::runtime
