#include "passes/built_in.hpp"
#include "passes/liveness.hpp"

namespace fxfarm::passes {

bool remove_dead_code(ir::Graph& graph, const PassContext& context) {
  std::vector<bool> needed = required_nodes(graph, context.program.symbols);
  mark_ancestors(graph, ir::values_in(graph.outputs), needed);
  const ir::Node* first = graph.nodes.data();
  return std::erase_if(graph.nodes, [&](const ir::Node& node) { return !needed[&node - first]; }) > 0;
}

}  // namespace fxfarm::passes
