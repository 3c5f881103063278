#include "passes/constants.hpp"

#include <algorithm>

#include "ir/ops.hpp"

namespace fxfarm::passes {
namespace {

using ir::ValueId;

bool has_fixed_layout(const ir::Type& type) {
  return type.is_tensor() && !type.is_foreign() && type.offset.is_constant() &&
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

}  // namespace

Constants constants_of(const ir::Graph& graph, const PassContext& context) {
  Constants constants;
  const ir::Program& program = context.program;
  const ir::CallState& state = context.state;
  if (!context.options.frozen || &graph != &program.graph || program.backward) return constants;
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

}  // namespace fxfarm::passes
