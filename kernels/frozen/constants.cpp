#include "kernels/frozen/constants.hpp"

#include <algorithm>

#include "ir/ops.hpp"

namespace fxfarm::kernels::frozen {
namespace {

using ir::ValueId;

/// (parameters…) with one region that takes them and gives the constants.
constexpr std::string_view prepared_op = "fxfarm.prepared";

bool has_fixed_layout(const ir::Type& type) {
  return type.is_tensor() && !type.exotic && type.offset.is_constant() &&
         std::ranges::all_of(type.sizes, &ir::Expr::is_constant) &&
         std::ranges::all_of(type.strides, &ir::Expr::is_constant);
}

/// An op outside the table may depend on more than its arguments.
bool gives_the_same_each_time(const ir::Node& node) {
  bool symbolic = false;
  for (const ir::Arg& arg : node.args) {
    ir::each_atom(arg, [&](const ir::Arg& atom) { symbolic = symbolic || atom.get<ir::Expr>() != nullptr; });
  }
  return node.effect == ir::Effect::pure && node.op.starts_with("aten.") && ir::find_op(node.op) != nullptr &&
         node.regions.empty() && !symbolic;
}

bool makes_constants(const ir::Node& node, const Constants& constants) {
  return !node.results.empty() && constants.contains(node.results[0]);
}

/// The constants in memory of their own that the rest of the graph reads.
std::vector<ValueId> constants_read(const ir::Graph& graph, const Constants& constants) {
  const std::vector<ValueId> roots = ir::storage_roots(graph);
  Constants read;
  for (const ir::Node& node : graph.nodes) {
    if (makes_constants(node, constants)) continue;
    for (const ValueId operand : ir::operands_of(node)) {
      if (constants.contains(roots[operand])) read.insert(roots[operand]);
    }
  }
  for (const ValueId input : graph.inputs) read.erase(input);
  return {read.begin(), read.end()};
}

ir::Graph graph_that_computes(const ir::Graph& graph, const std::vector<ValueId>& values) {
  ir::Graph part{.types = graph.types};
  Constants needed(values.begin(), values.end());
  const auto is_needed = [&](ValueId value) { return needed.contains(value); };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->results, is_needed)) continue;
    for (const ValueId operand : ir::operands_of(*node)) needed.insert(operand);
    part.nodes.push_back(*node);
  }
  std::ranges::reverse(part.nodes);
  std::ranges::copy_if(graph.inputs, std::back_inserter(part.inputs), is_needed);
  for (const ValueId value : values) part.outputs.emplace_back(ir::Ref{value});
  return part;
}

}  // namespace

Constants constants_of(const ir::Program& program, const ir::CallState& state) {
  Constants constants;
  const ir::Graph& graph = program.graph;
  if (program.backward) return constants;
  for (std::size_t index = 0; index < state.inputs.size(); ++index) {
    if (state.inputs[index].is_parameter && has_fixed_layout(graph.type(graph.inputs.at(index))))
      constants.insert(graph.inputs[index]);
  }
  for (const ir::Mutation& mutation : program.convention.mutations) constants.erase(graph.inputs.at(mutation.input));
  for (const ir::Overlap& overlap : program.convention.overlaps) {
    for (const std::int32_t index : {overlap.input, overlap.first}) constants.erase(graph.inputs.at(index));
  }

  // Each call must give outputs in fresh memory.
  const std::vector<ValueId> roots = ir::storage_roots(graph);
  Constants given_away;
  for (const ValueId output : ir::values_in(graph.outputs)) given_away.insert(roots[output]);
  for (const ir::Node& node : graph.nodes) {
    const std::vector<ValueId> operands = ir::operands_of(node);
    const auto is_constant = [&](ValueId value) { return constants.contains(value); };
    const auto may_be_kept = [&](ValueId value) {
      return has_fixed_layout(graph.type(value)) && !given_away.contains(roots[value]);
    };
    if (!operands.empty() && std::ranges::all_of(operands, is_constant) &&
        std::ranges::all_of(node.results, may_be_kept) && gives_the_same_each_time(node)) {
      constants.insert(node.results.begin(), node.results.end());
    }
  }
  return constants;
}

void gather_constants(ir::Graph& graph, const Constants& constants) {
  if (constants.empty()) return;
  const std::vector<ValueId> read = constants_read(graph, constants);
  if (read.empty()) return;
  ir::Node prepared{.op = std::string(prepared_op), .results = read, .regions = {graph_that_computes(graph, read)}};
  Constants present(read.begin(), read.end());
  present.insert(graph.inputs.begin(), graph.inputs.end());
  for (const ValueId input : prepared.regions[0].inputs) prepared.args.emplace_back(ir::Ref{input});
  ir::compact(prepared.regions[0]);

  const std::vector<ValueId> roots = ir::storage_roots(graph);
  std::erase_if(graph.nodes, [&](const ir::Node& node) {
    return makes_constants(node, constants) && !(ir::is_view(node) && present.contains(roots[node.results[0]]));
  });
  graph.nodes.insert(graph.nodes.begin(), std::move(prepared));
}

void split_off_constants(ir::Artifact& artifact) {
  ir::Plan& forward = artifact.forward;
  const auto step = std::ranges::find(forward.steps, prepared_op, &ir::Step::op);
  if (step == forward.steps.end()) return;
  artifact.prepare = std::move(step->regions.at(0));
  for (const ValueId parameter : ir::values_in(step->args)) {
    const auto index = std::ranges::find(forward.inputs, parameter) - forward.inputs.begin();
    artifact.prepare_inputs.push_back(static_cast<std::int32_t>(index));
  }
  forward.inputs.insert(forward.inputs.end(), step->results.begin(), step->results.end());
  forward.steps.erase(step);
}

}  // namespace fxfarm::kernels::frozen
