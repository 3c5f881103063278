// Each forward tensor is an edge whose capacity is the memory traffic of saving it. What may not be recomputed hangs on
// the source, and what the backward graph reads on the sink, so the minimum cut is the cheapest set to save.
#include "passes/partition/saved_values.hpp"

#include <algorithm>

#include "ir/ops.hpp"
#include "ir/parts.hpp"
#include "passes/liveness.hpp"
#include "passes/partition/min_cut.hpp"

namespace fxfarm::passes {
namespace {

using ir::Checkpoint;
using ir::OpKind;
using ir::ValueId;

/// A saved tensor costs an allocation and autograd's bookkeeping, about as long as moving this many bytes.
constexpr std::int64_t overhead_bytes = 1024;
/// Keeps the sum of all capacities finite.
constexpr double max_bytes = 0x1p36;
/// A guess for a size that only the data will tell.
constexpr std::int64_t unknown_size = 1024;

Checkpoint policy_of(const ir::Node& node) {
  const std::optional<bool> hint = node.origin.flag("recompute");
  if (!hint) return node.origin.checkpoint;
  return *hint ? Checkpoint::recompute : Checkpoint::save;
}

bool is_fusible(const ir::Node& node) {
  const OpKind kind = ir::kind_of(node);
  return kind != OpKind::heavy && kind != OpKind::other && !node.origin.is_exact() && node.origin.flag("fuse") != false;
}

class Chooser {
 public:
  Chooser(const ir::Program& joint, const Directions& directions)
      : joint_(joint),
        graph_(joint.graph),
        directions_(directions),
        roots_(ir::storage_roots(graph_)),
        pinned_(pinned_nodes(graph_, joint.symbols)),
        samples_(joint.samples()),
        facts_(graph_.types.size()) {
    for (std::size_t s = 0; s < samples_.size(); ++s) {
      if (joint.symbols[s].data_dependent && samples_[s] == 0) samples_[s] = unknown_size;
    }
    note_boundary();
    for (std::size_t n = 0; n < graph_.nodes.size(); ++n) note_uses(n);
    if (!joint.convention.gradient_parts.empty()) note_reading_parts();
  }

  std::vector<SavedValue> choose() const {
    const int values = static_cast<int>(graph_.types.size());
    const int source = 2 * values;
    const int sink = source + 1;
    FlowNetwork network(sink + 1);
    std::vector<ValueId> candidates;
    const auto add_tensor = [&](ValueId value, bool recomputable, std::int64_t capacity) {
      if (!graph_.type(value).is_tensor()) return;
      candidates.push_back(value);
      network.add_edge(made(value), available(value), capacity);
      if (!recomputable) network.add_edge(source, made(value), FlowNetwork::infinite);
      if (facts_[value].read_backward) network.add_edge(available(value), sink, FlowNetwork::infinite);
    };

    for (const ValueId input : arguments()) add_tensor(input, false, is_copied(input) ? cost(input) : 1);
    for (std::size_t n = 0; n < graph_.nodes.size(); ++n) {
      const ir::Node& node = graph_.nodes[n];
      if (!directions_.forward[n] || ir::is_view(node)) continue;
      const bool recomputable = may_recompute(n);
      const bool forced = recomputable && policy_of(node) == Checkpoint::recompute;
      for (const ValueId result : node.results) {
        add_tensor(result, recomputable, forced ? FlowNetwork::infinite : cost(result));
        if (!recomputable) continue;
        for (const ValueId operand : ir::operands_of(node)) {
          network.add_edge(available(roots_[operand]), made(result), FlowNetwork::infinite);
        }
      }
    }

    const std::vector<bool> in_backward = network.sink_side(source, sink);
    std::vector<SavedValue> saved;
    for (const ValueId value : candidates) {
      if (in_backward[available(value)] && !in_backward[made(value)]) saved.push_back({value, is_copied(value)});
    }
    return saved;
  }

 private:
  /// Of a storage root, counting all its views.
  struct Facts {
    /// The caller holds it, as an argument or a result.
    bool visible = false;
    bool mutated = false;
    /// Eager saves it too, so a program cannot write to it before the backward pass.
    bool eager_saves = false;
    bool read_backward = false;
    /// It is written to memory in that direction, whether or not it is saved.
    bool stored_forward = false;
    bool stored_backward = false;
    bool must_save = false;
    /// The part of the backward pass that may need it.
    ir::Part reader = ir::no_part;
  };

  static int made(ValueId value) { return 2 * value; }
  static int available(ValueId value) { return 2 * value + 1; }
  Facts& facts_of(ValueId value) { return facts_[roots_[value]]; }

  std::span<const ValueId> arguments() const {
    return std::span(graph_.inputs).first(graph_.inputs.size() - joint_.convention.tangents.size());
  }

  void note_boundary() {
    const ir::Convention& convention = joint_.convention;
    for (const ValueId input : arguments()) facts_[input].visible = facts_[input].stored_forward = true;
    for (const ir::Mutation& mutation : convention.mutations) facts_[graph_.inputs[mutation.input]].mutated = true;
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      if (!graph_.outputs[i].is_value()) continue;
      Facts& facts = facts_of(graph_.outputs[i].value());
      if (i < convention.forward_results()) {
        facts.visible = facts.stored_forward = true;
      } else {
        facts.read_backward = facts.eager_saves = true;
      }
    }
  }

  void note_uses(std::size_t n) {
    const ir::Node& node = graph_.nodes[n];
    const bool forward = directions_.forward[n];
    if (!forward && !directions_.backward[n]) return;
    const bool in_memory = !is_fusible(node) && !ir::is_view(node);
    for (const ValueId operand : ir::operands_of(node)) {
      Facts& facts = facts_of(operand);
      (forward ? facts.stored_forward : facts.stored_backward) |= in_memory;
      facts.read_backward |= !forward;
      facts.eager_saves |= !forward || policy_of(node) == Checkpoint::recompute;
    }
    for (const ValueId result : node.results) {
      facts_of(result).stored_forward |= forward && in_memory;
      facts_of(result).must_save |= forward && policy_of(node) == Checkpoint::save;
    }
  }

  void note_reading_parts() {
    const std::vector<ir::Part> parts = ir::parts_of_values(graph_);
    for (std::size_t n = graph_.nodes.size(); n-- > 0;) {
      const ir::Node& node = graph_.nodes[n];
      if (ir::is_view(node) && directions_.forward[n]) continue;
      if (!directions_.backward[n] && !(directions_.forward[n] && may_recompute(n))) continue;
      ir::Part reader = ir::no_part;
      for (const ValueId result : node.results) {
        reader = ir::join(reader, parts[result] == ir::no_part ? facts_of(result).reader : parts[result]);
      }
      for (const ValueId operand : ir::operands_of(node)) {
        facts_of(operand).reader = ir::join(facts_of(operand).reader, reader);
      }
    }
  }

  bool may_recompute(std::size_t n) const {
    const ir::Node& node = graph_.nodes[n];
    const auto any_result = [&](bool Facts::* fact) {
      return std::ranges::any_of(node.results, [&](ValueId result) { return facts_[result].*fact; });
    };
    if (pinned_[n] || node.origin.phase == ir::Phase::only_forward || any_result(&Facts::must_save)) return false;
    if (policy_of(node) == Checkpoint::recompute || node.op == ir::constant_op) return true;
    // Recomputing only pays inside a kernel that runs anyway, and only for work in proportion to the result.
    if (!is_fusible(node) || node.results.size() != 1 || any_result(&Facts::stored_backward)) return false;
    const OpKind kind = ir::kind_of(node);
    if (kind == OpKind::fill) return true;
    // Each part would do the work again, which for a recurrence grows with the square of its length.
    if (facts_[node.results[0]].reader == ir::several_parts) return false;
    // A write to a slice happens in place, so a chain of them would have to be repeated from its start.
    if (node.op.ends_with("_scatter.default")) return false;
    // A softmax takes sweeps of its own, so reading it is cheaper if it is written anyway.
    if (node.op.ends_with("softmax.default") && is_written_anyway(node.results[0])) return false;
    const double size = elements(node.results[0]);
    return kind != OpKind::reduction &&
           std::ranges::all_of(ir::operands_of(node), [&](ValueId operand) { return elements(operand) <= size; });
  }

  bool is_copied(ValueId value) const {
    const Facts& facts = facts_[value];
    return facts.mutated || (facts.visible && !facts.eager_saves);
  }

  bool is_written_anyway(ValueId value) const { return facts_[value].stored_forward && !is_copied(value); }

  double elements(ValueId value) const {
    double count = 1;
    for (const ir::Expr& size : graph_.type(value).sizes)
      count *= static_cast<double>(ir::evaluate_integer(size, samples_));
    return std::max(count, 0.0);
  }

  /// A read in the backward pass, and a write in the forward pass unless that happens anyway.
  std::int64_t cost(ValueId value) const {
    const double bytes = std::min(elements(value) * ir::byte_size(graph_.type(value).dtype), max_bytes);
    return overhead_bytes + static_cast<std::int64_t>(bytes) * (is_written_anyway(value) ? 1 : 2);
  }

  const ir::Program& joint_;
  const ir::Graph& graph_;
  const Directions& directions_;
  std::vector<ValueId> roots_;
  std::vector<bool> pinned_;
  std::vector<std::int64_t> samples_;
  std::vector<Facts> facts_;
};

}  // namespace

std::vector<SavedValue> choose_saved_values(const ir::Program& joint, const Directions& directions) {
  return Chooser(joint, directions).choose();
}

}  // namespace fxfarm::passes
