#include "passes/partition/partition.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "ir/error.hpp"
#include "passes/liveness.hpp"
#include "passes/partition/saved_values.hpp"

namespace fxfarm::passes {
namespace {

using ir::ValueId;

ir::ArgList forward_results(const ir::Program& joint) {
  const auto first = joint.graph.outputs.begin();
  return {first, first + static_cast<std::ptrdiff_t>(joint.convention.forward_results())};
}

std::span<const ValueId> tangents(const ir::Program& joint) {
  return std::span(joint.graph.inputs).last(joint.convention.tangents.size());
}

Directions find_directions(const ir::Program& joint) {
  const ir::Graph& graph = joint.graph;
  const std::size_t count = graph.nodes.size();
  std::vector<bool> live = required_nodes(graph, joint.symbols);
  mark_ancestors(graph, ir::values_in(graph.outputs), live);

  // Nodes that a custom pass added have no phase, so whatever follows from a backward node counts as one.
  std::vector<bool> after_tangent(graph.types.size());
  std::vector<bool> after_backward(graph.types.size());
  for (const ValueId tangent : tangents(joint)) after_tangent[tangent] = after_backward[tangent] = true;
  Directions directions{std::vector<bool>(count), std::vector<bool>(count)};
  for (std::size_t n = 0; n < count; ++n) {
    const ir::Node& node = graph.nodes[n];
    bool needs_tangent = false;
    bool backward = node.origin.phase == ir::Phase::backward;
    for (const ValueId operand : ir::operands_of(node)) {
      needs_tangent = needs_tangent || after_tangent[operand];
      backward = backward || after_backward[operand];
    }
    for (const ValueId result : node.results) {
      after_tangent[result] = needs_tangent;
      after_backward[result] = backward;
    }
    directions.forward[n] = live[n] && !backward;
  }

  const std::vector<ValueId> results = ir::values_in(forward_results(joint));
  if (std::ranges::any_of(results, [&](ValueId result) -> bool { return after_tangent[result]; })) {
    throw ir::Error(ir::ErrorKind::unsupported, "a result of the forward pass depends on a gradient");
  }
  mark_ancestors(graph, results, directions.forward);
  for (std::size_t n = 0; n < count; ++n) directions.backward[n] = live[n] && !directions.forward[n];
  return directions;
}

ir::Graph forward_graph(const ir::Program& joint, const Directions& directions, const std::vector<SavedValue>& saved) {
  const ir::Graph& graph = joint.graph;
  ir::Graph forward{.types = graph.types, .outputs = forward_results(joint)};
  forward.inputs.assign(graph.inputs.begin(), graph.inputs.end() - std::ssize(tangents(joint)));
  for (std::size_t n = 0; n < graph.nodes.size(); ++n) {
    if (directions.forward[n]) forward.nodes.push_back(graph.nodes[n]);
  }
  for (const auto& [value, copied] : saved) {
    ValueId output = value;
    if (copied) {
      // The backward graph's views count on the strides, so the copy is of all the memory that the tensor spans.
      const ir::Type& type = graph.type(value);
      const auto add = [&](const char* op, ir::ArgList args, const ir::Type& result) {
        output = forward.add_value(result);
        forward.nodes.push_back({.op = op, .args = std::move(args), .results = {output}});
      };
      const bool dense = ir::is_dense(type) || type.is_foreign();
      const ir::Type memory = dense ? type : ir::Type::contiguous(type.dtype, {type.span()});
      if (!dense) add("aten.as_strided.default", {ir::Ref{output}, memory.sizes, memory.strides, {}}, memory);
      add("aten.clone.default", {ir::Ref{output}, {}}, memory);
      if (!dense) add("aten.as_strided.default", {ir::Ref{output}, type.sizes, type.strides, {}}, type);
    }
    forward.outputs.emplace_back(ir::Ref{output});
  }
  return forward;
}

/// Builds the backward graph. What it recomputes stands right before its first use, to keep the peak of memory low.
class BackwardBuilder {
 public:
  BackwardBuilder(const ir::Program& joint, const std::vector<SavedValue>& saved)
      : joint_(joint.graph),
        producers_(ir::producers(joint_)),
        defined_(joint_.types.size()),
        graph_{.types = joint_.types} {
    for (const SavedValue& entry : saved) graph_.inputs.push_back(entry.value);
    std::ranges::copy(tangents(joint), std::back_inserter(graph_.inputs));
    for (const ValueId input : graph_.inputs) defined_[input] = true;
  }

  void add_node(int index) {
    std::vector<int> pending = {index};
    while (!pending.empty()) {
      const ir::Node& node = joint_.nodes[pending.back()];
      const std::vector<ValueId> operands = ir::operands_of(node);
      const auto missing = std::ranges::find_if(operands, [&](ValueId operand) { return is_missing(operand); });
      if (missing != operands.end()) {
        pending.push_back(producers_[*missing]);
      } else {
        append(node);
        pending.pop_back();
      }
    }
  }

  void add_output(ir::Arg output) {
    if (output.is_value() && is_missing(output.value())) add_node(producers_[output.value()]);
    inline_non_tensors(output);
    graph_.outputs.push_back(std::move(output));
  }

  ir::Graph finish() { return std::move(graph_); }

 private:
  bool is_missing(ValueId value) const { return !defined_[value] && joint_.type(value).is_tensor(); }

  void append(ir::Node node) {
    for (ir::Arg& arg : node.args) inline_non_tensors(arg);
    for (ValueId& result : node.results) {
      // A node may be repeated for one of its results while another was saved.
      if (defined_[result]) {
        result = graph_.add_value(joint_.type(result));
      } else {
        defined_[result] = true;
      }
    }
    graph_.nodes.push_back(std::move(node));
  }

  /// The backward graph inherits the symbols, so a number of the forward graph needs no saving.
  void inline_non_tensors(ir::Arg& arg) const {
    ir::each_atom(arg, [&](ir::Arg& atom) {
      if (!atom.is_value() || defined_[atom.value()]) return;
      const ir::Type& type = joint_.type(atom);
      if (type.kind == ir::TypeKind::object) {
        throw ir::Error(ir::ErrorKind::unsupported, "the backward pass needs a Python object of the forward pass");
      }
      atom = type.kind == ir::TypeKind::number ? ir::Arg(type.value) : ir::Arg();
    });
  }

  const ir::Graph& joint_;
  std::vector<int> producers_;
  std::vector<bool> defined_;
  ir::Graph graph_;
};

}  // namespace

void partition(ir::Program& program) {
  if (program.level != ir::Level::joint) {
    throw ir::Error(ir::ErrorKind::invalid,
                    fmt::format("a {} program cannot be partitioned", ir::name_of(program.level)));
  }
  program.level = ir::Level::partitioned;
  if (!program.convention.needs_autograd) return;

  const Directions directions = find_directions(program);
  const std::vector<SavedValue> saved = choose_saved_values(program, directions);
  BackwardBuilder backward(program, saved);
  for (int n = 0; n < std::ssize(program.graph.nodes); ++n) {
    if (directions.backward[n]) backward.add_node(n);
  }
  for (std::size_t i = program.convention.forward_results(); i < program.graph.outputs.size(); ++i) {
    backward.add_output(program.graph.outputs[i]);
  }
  program.backward = backward.finish();
  program.graph = forward_graph(program, directions, saved);
  remove_dead_nodes(program.graph, program.symbols);
}

void drop_unread_saved_values(ir::Program& program) {
  if (!program.backward) return;
  ir::Graph& backward = *program.backward;
  ir::ArgList& outputs = program.graph.outputs;
  std::vector<bool> read(backward.types.size());
  for (const ValueId value : ir::values_in(backward.outputs)) read[value] = true;
  for (const ir::Node& node : backward.nodes) {
    for (const ValueId value : ir::operands_of(node)) read[value] = true;
  }

  const auto results = static_cast<std::ptrdiff_t>(program.convention.forward_results());
  const std::ptrdiff_t saved = std::ssize(outputs) - results;
  std::ptrdiff_t kept = 0;
  for (std::ptrdiff_t i = 0; i < saved; ++i) {
    if (!read[backward.inputs[i]]) continue;
    backward.inputs[kept] = backward.inputs[i];
    outputs[results + kept++] = outputs[results + i];
  }
  if (kept == saved) return;
  backward.inputs.erase(backward.inputs.begin() + kept, backward.inputs.begin() + saved);
  outputs.resize(static_cast<std::size_t>(results + kept));
  remove_dead_nodes(program.graph, program.symbols);
}

}  // namespace fxfarm::passes
