#include "passes/built_in.hpp"

#include <algorithm>

#include "ir/ops.hpp"
#include "passes/constants.hpp"

namespace fxfarm::passes {

namespace {

using ir::ValueId;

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

bool gather_constants(ir::Graph& graph, const PassContext& context) {
  const Constants constants = constants_of(graph, context);
  if (constants.empty()) return false;
  const std::vector<ValueId> read = constants_read(graph, constants);
  if (read.empty()) return false;
  ir::Node prepared{.op = std::string(ir::prepared_op), .results = read, .regions = {graph_that_computes(graph, read)}};
  Constants present(read.begin(), read.end());
  present.insert(graph.inputs.begin(), graph.inputs.end());
  for (const ValueId input : prepared.regions[0].inputs) prepared.args.emplace_back(ir::Ref{input});
  ir::compact(prepared.regions[0]);

  const std::vector<ValueId> roots = ir::storage_roots(graph);
  std::erase_if(graph.nodes, [&](const ir::Node& node) {
    return makes_constants(node, constants) && !(ir::is_view(node) && present.contains(roots[node.results[0]]));
  });
  graph.nodes.insert(graph.nodes.begin(), std::move(prepared));
  return true;
}

}  // namespace fxfarm::passes
