#include "kernels/plan/backward.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "ir/parts.hpp"

namespace fxfarm::kernels {
namespace {

using ir::ValueId;

ir::BackwardPart plan_whole(const ir::Graph& backward, const ir::Convention& convention, const PartPlanner& plan_part) {
  ir::BackwardPart part{.plan = plan_part(backward), .slots = convention.tangents};
  part.saved.resize(backward.inputs.size() - convention.tangents.size());
  std::iota(part.saved.begin(), part.saved.end(), 0);
  for (std::int32_t argument = 0; argument < std::ssize(backward.outputs); ++argument) {
    if (backward.outputs[argument].is_value()) part.targets.push_back({.index = argument});
  }
  std::erase_if(part.plan.outputs, [](const ir::Arg& output) { return !output.is_value(); });
  return part;
}

/// Goes against the flow, so that it knows the targets of a part when it comes to it.
class Wirer {
 public:
  Wirer(const ir::Graph& backward, const ir::Convention& convention)
      : backward_(backward), convention_(convention), producers_(ir::producers(backward)) {
    for (std::int32_t i = 0; i < std::ssize(backward.inputs); ++i) positions_[backward.inputs[i]] = i;
    for (std::int32_t i = 0; i < std::ssize(backward.outputs); ++i) {
      if (backward.outputs[i].is_value()) targets_[backward.outputs[i].value()] = {.index = i};
    }
  }

  std::vector<ir::BackwardPart> run(const PartPlanner& plan_part) {
    for (auto node = backward_.nodes.rbegin(); node != backward_.nodes.rend(); ++node) {
      if (node->op == ir::part_op && !pass_through(*node)) add_part(*node, plan_part(node->regions[0]));
    }
    std::ranges::reverse(parts_);
    for (ir::BackwardPart& part : parts_) {
      for (ir::GradientTarget& target : part.targets) {
        if (target.part) target.part = static_cast<std::int32_t>(parts_.size()) - 1 - *target.part;
      }
    }
    return std::move(parts_);
  }

 private:
  bool is_input(ValueId value) const { return producers_[value] < 0; }
  std::vector<ValueId> terms_of(ValueId sum) const { return ir::Junction(backward_.nodes[producers_[sum]]).terms; }

  /// A part that only hands on one sum needs no node: autograd adds the terms where the sum would go.
  bool pass_through(const ir::Node& call) {
    if (!call.regions[0].nodes.empty() || call.args.size() != 1 || call.results.size() != 1) return false;
    const std::vector<ValueId> terms = terms_of(call.args[0].value());
    if (std::ranges::any_of(terms, [&](ValueId term) { return is_input(term); })) return false;
    for (const ValueId term : terms) targets_[term] = targets_.at(call.results[0]);
    return true;
  }

  void add_part(const ir::Node& call, ir::Plan plan) {
    const auto index = static_cast<std::int32_t>(parts_.size());
    const std::size_t saved_values = backward_.inputs.size() - convention_.tangents.size();
    ir::BackwardPart& part = parts_.emplace_back(ir::BackwardPart{.plan = std::move(plan)});
    for (const ValueId operand : ir::values_in(call.args)) {
      if (is_input(operand)) {
        part.saved.push_back(positions_.at(operand));
        continue;
      }
      const ir::GradientTarget slot{index, static_cast<std::int32_t>(part.slots.size())};
      part.slots.push_back(ir::BackwardPart::inner);
      for (const ValueId term : terms_of(operand)) {
        targets_[term] = slot;
        if (is_input(term)) part.slots.back() = convention_.tangents.at(positions_.at(term) - saved_values);
      }
    }
    for (const ValueId result : call.results) part.targets.push_back(targets_.at(result));
  }

  const ir::Graph& backward_;
  const ir::Convention& convention_;
  std::vector<int> producers_;
  /// Of the inputs.
  std::unordered_map<ValueId, std::int32_t> positions_;
  /// Until the end, parts are counted from the last.
  std::unordered_map<ValueId, ir::GradientTarget> targets_;
  std::vector<ir::BackwardPart> parts_;
};

}  // namespace

std::vector<ir::BackwardPart> plan_backward(const ir::Graph& backward, const ir::Convention& convention,
                                            const PartPlanner& plan_part) {
  if (std::ranges::count(backward.nodes, ir::part_op, &ir::Node::op) == 0) {
    return {plan_whole(backward, convention, plan_part)};
  }
  return Wirer(backward, convention).run(plan_part);
}

}  // namespace fxfarm::kernels
