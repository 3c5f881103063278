#include "kernels/lowering/write_ops.hpp"

#include <set>

namespace fxfarm::kernels {
namespace {

std::optional<int> found(int node) { return node < 0 ? std::nullopt : std::optional(node); }

}  // namespace

std::optional<std::string> in_place_overload(std::string_view op) {
  static const std::set<std::string_view> scatters = {
      "aten.index_add.default",     "aten.index_copy.default",  "aten.index_fill.int_Scalar",
      "aten.index_fill.int_Tensor", "aten.index_put.default",   "aten.scatter.src",
      "aten.scatter.value",         "aten.scatter_add.default", "aten.scatter_reduce.two"};
  if (!scatters.contains(op)) return std::nullopt;
  return std::string(op).insert(op.rfind('.'), "_");
}

bool is_scatter(const ir::Node& node) { return node.op.ends_with("_scatter.default") || in_place_overload(node.op); }

Overwrites::Overwrites(const ir::Graph& graph) : by_value_(graph.types.size(), -1), by_node_(graph.nodes.size(), -1) {
  const std::vector<ir::ValueId> roots = ir::storage_roots(graph);
  const std::vector<int> producers = ir::producers(graph);
  for (int at = 0; at < std::ssize(graph.nodes); ++at) {
    const ir::Node& node = graph.nodes[at];
    if (node.op != write_op) continue;
    by_value_[roots[node.args[0].value()]] = by_node_[at] = at;
    if (node.args.size() > 1 && producers[node.args[2].value()] == at - 1) by_node_[at - 1] = at;
  }
  for (std::size_t value = 0; value < roots.size(); ++value) by_value_[value] = by_value_[roots[value]];
}

std::optional<int> Overwrites::write_over(ir::ValueId value) const { return found(by_value_[value]); }
std::optional<int> Overwrites::write_of(int node) const { return found(by_node_[node]); }

}  // namespace fxfarm::kernels
