#include "frontend/autograd.hpp"

#include <algorithm>
#include <iterator>

#include "frontend/hints.hpp"
#include "frontend/ops.hpp"

namespace fxfarm::frontend {
namespace {

bool is_differentiable(Tensor x) { return x && ir::is_floating(x.dtype()); }

ir::Hints hints_of(Tensor x) { return x->producer < 0 ? ir::Hints() : tracing().nodes[x->producer].origin.hints; }

}  // namespace

void Tape::expect_rules(const ir::Node& node, const Tensors& results) {
  check_complete();
  if (!tracing().grad_enabled || std::ranges::none_of(results, is_differentiable)) return;
  for (const ir::ValueId id : ir::operands_of(node)) {
    if (const Tensor operand = Tensor::of(ir::Ref{id}); operand.requires_grad()) lacking_rules_.push_back(operand);
  }
}

void Tape::check_complete() const {
  if (!lacking_rules_.empty()) decline("a gradient of " + tracing().nodes.back().op + " has no rule");
}

void Tape::record(const Tensors& results, const Tensors& operands, GradientRule rule) {
  Entry entry{.operands = operands, .rule = std::move(rule), .call = call_};
  for (const Tensor operand : operands) {
    entry.edges.push_back(operand ? operand->edge : no_edge);
    if (auto at = std::ranges::find(lacking_rules_, operand); at != lacking_rules_.end()) lacking_rules_.erase(at);
  }
  for (const Tensor result : results) {
    if (is_differentiable(result) && result->edge == no_edge) result->edge = new_edge();
    entry.results.push_back(result ? result->edge : no_edge);
  }
  entries_.push_back(std::move(entry));
}

Tensors Tape::backward(const Tensors& outputs, const Tensors& tangents, const Tensors& inputs) {
  const NoGrad no_grad;
  const Override no_autocast(tracing().autocast.enabled, false);
  const std::vector<Entry> entries = std::move(entries_);
  gradients_.resize(edges_);
  tracing().origin = {.phase = ir::Phase::backward};
  for (std::size_t i = 0; i < outputs.size(); ++i) accumulate(outputs[i]->edge, tangents[i]);
  std::for_each(entries.rbegin(), entries.rend(), [&](const Entry& entry) { run(entry); });

  Tensors found;
  for (const Tensor input : inputs) found.push_back(input.requires_grad() ? gradients_[input->edge] : Tensor());
  return found;
}

void Tape::run(const Entry& entry) {
  Tensors incoming;
  for (const Edge edge : entry.results) incoming.push_back(edge == no_edge ? Tensor() : gradients_[edge]);
  if (std::ranges::none_of(incoming, [](Tensor gradient) { return static_cast<bool>(gradient); })) return;
  Wanted wanted;
  for (const Edge edge : entry.edges) wanted.push_back(edge != no_edge);

  tracing().origin = origin_of(entry.call->origin, ir::Phase::backward);
  naming("the gradient of ", *entry.call, [&] {
    const Tensors outgoing = entry.rule(incoming, wanted);
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (!wanted[i] || !outgoing.at(i)) continue;
      const Tensor operand = entry.operands[i];
      accumulate(entry.edges[i], to(sum_to(outgoing[i], operand.sizes()), operand.dtype()));
    }
  });
}

void Tape::accumulate(Edge edge, Tensor gradient) {
  Tensor& total = gradients_[edge];
  if (!total) {
    total = gradient;
    return;
  }
  // The sum belongs to a region only if both of its terms come from there.
  ir::Hints shared;
  std::ranges::set_intersection(hints_of(total), hints_of(gradient), std::inserter(shared, shared.end()));
  const Override hints(tracing().origin.hints, std::move(shared));
  total = total + gradient;
}

void derive_all(const Tensors& results, const Tensors& operands, GradientRule rule) {
  if (tracing().grad_enabled && std::ranges::any_of(operands, &Tensor::requires_grad)) {
    tracing().tape.record(results, operands, std::move(rule));
  }
}

ArgList mask_of(const Wanted& wanted) {
  ArgList mask;
  for (const bool flag : wanted) mask.emplace_back(flag);
  return mask;
}

}  // namespace fxfarm::frontend
