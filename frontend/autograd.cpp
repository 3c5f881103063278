#include "frontend/autograd.hpp"

#include <algorithm>
#include <iterator>
#include <set>

#include "frontend/hints.hpp"
#include "frontend/ops.hpp"

namespace fxfarm::frontend {
namespace {

bool is_differentiable(Tensor x) { return x && ir::is_floating(x.dtype()); }

ir::Hints hints_of(Tensor x) { return x->producer < 0 ? ir::Hints() : tracing().nodes[x->producer].origin.hints; }

void accumulate(Tensor& total, Tensor gradient) {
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

/// The sum of the terms, as `part` sees it. None if there are none.
Tensor sum_in(ir::Part part, const std::map<ir::Part, Tensor>& terms) {
  ir::Junction junction;
  junction.part = part;
  Tensor latest;
  for (const auto& [source, term] : terms) {
    if (source == part) continue;
    junction.terms.push_back(term->id);
    junction.sources.push_back(source);
    latest = term;
  }
  // The layout suits the graph's own terms, since a program seldom gives a gradient to a tensor in the middle.
  Tensor total =
      latest ? emit(ir::junction_op, junction.args(), like(latest, latest.dtype()), ir::Effect::ordered) : Tensor();
  if (const auto own = terms.find(part); own != terms.end()) accumulate(total, own->second);
  return total;
}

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
  Entry entry{.operands = operands, .rule = std::move(rule), .call = call_, .moment = moment_};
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

Tape::Gradients Tape::backward(const Tensors& outputs, const Tensors& tangents, const Tensors& inputs) {
  const NoGrad no_grad;
  const Override no_autocast(tracing().autocast.enabled, false);
  const std::vector<Entry> entries = std::move(entries_);
  const bool has_parts = outputs.size() > 1;
  terms_.resize(edges_);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    terms_[outputs[i]->edge][has_parts ? ir::Junction::caller : 0] = tangents[i];
  }
  std::for_each(entries.rbegin(), entries.rend(), [&](const Entry& entry) { run(entry); });

  tracing().origin = {.phase = ir::Phase::backward};
  Gradients found;
  auto unused_part = static_cast<ir::Part>(results_of_parts_.size());
  for (const Tensor input : inputs) {
    const Terms terms = input.requires_grad() ? terms_[input->edge] : Terms();
    const bool has_one_source = terms.size() == 1 && !terms.contains(ir::Junction::caller);
    const ir::Part part = terms.empty() ? ir::no_part : has_one_source ? terms.begin()->first : unused_part++;
    found.values.push_back(sum_in(part, terms));
    if (has_parts) found.parts.push_back(part);
  }
  return found;
}

ir::Part Tape::part_of(const Entry& entry) {
  ResultEdges results;
  std::set<ir::Part> sources;
  for (const Edge edge : entry.results) {
    if (edge == no_edge) continue;
    for (const auto& [source, term] : terms_[edge]) {
      if (source == ir::Junction::caller) {
        results.push_back(edge);
      } else {
        sources.insert(source);
      }
    }
  }
  if (results.empty() && sources.size() <= 1) return sources.empty() ? ir::no_part : *sources.begin();
  for (const ir::Part source : sources)
    results.insert(results.end(), results_of_parts_[source].begin(), results_of_parts_[source].end());
  std::ranges::sort(results);
  results.erase(std::unique(results.begin(), results.end()), results.end());
  const auto [known, is_new] = parts_.try_emplace(results, results_of_parts_.size());
  if (is_new) results_of_parts_.push_back(std::move(results));
  return known->second;
}

void Tape::run(const Entry& entry) {
  const ir::Part part = part_of(entry);
  if (part == ir::no_part) return;
  tracing().origin = {.phase = ir::Phase::backward};
  Tensors incoming;
  for (const Edge edge : entry.results) {
    const Tensor total = incoming.emplace_back(edge == no_edge ? Tensor() : sum_in(part, terms_[edge]));
    if (total) terms_[edge] = {{part, total}};  // An op may have an entry for each operand.
  }
  Wanted wanted;
  for (const Edge edge : entry.edges) wanted.push_back(edge != no_edge);

  tracing().origin = origin_of(entry.call->origin, ir::Phase::backward);
  const Override replayed(replayed_, std::optional(entry.moment));
  naming("the gradient of ", *entry.call, [&] {
    const Tensors outgoing = entry.rule(incoming, wanted);
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (!wanted[i] || !outgoing.at(i)) continue;
      const Tensor operand = entry.operands[i];
      accumulate(terms_[entry.edges[i]][part], to(sum_to(outgoing[i], operand.sizes()), operand.dtype()));
    }
  });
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
