#include "ir/parts.hpp"

namespace fxfarm::ir {

Junction::Junction(const Node& node)
    : terms(values_in(node.args[0].list())), part(static_cast<Part>(node.args[2].integer())) {
  for (const Arg& source : node.args[1].list()) sources.push_back(static_cast<Part>(source.integer()));
}

ArgList Junction::args() const {
  ArgList values;
  for (const ValueId term : terms) values.emplace_back(Ref{term});
  return {values, ArgList(sources.begin(), sources.end()), part};
}

std::vector<Part> parts_of_values(const Graph& graph) {
  std::vector<Part> parts(graph.types.size(), no_part);
  for (const Node& node : graph.nodes) {
    Part part = no_part;
    if (node.op == junction_op) {
      part = Junction(node).part;
    } else {
      for (const ValueId operand : operands_of(node)) part = join(part, parts[operand]);
    }
    for (const ValueId result : node.results) parts[result] = part;
  }
  return parts;
}

}  // namespace fxfarm::ir
