#include "passes/writes/uses.hpp"

#include <numeric>

#include "ir/ops.hpp"
#include "kernels/lowering/views.hpp"
#include "kernels/lowering/windows.hpp"
#include "kernels/lowering/write_ops.hpp"

namespace fxfarm::passes {

using namespace kernels;

bool borrows_shape(const ir::Graph& graph, const ir::Node& node) {
  if (ir::kind_of(node) != ir::OpKind::fill && node.op != "aten.copy.default") return false;
  if (!node.args[0].is_value()) return false;
  const ir::Type& lender = graph.type(node.args[0]);
  // A result with gaps keeps in them what its argument had there.
  return lender.is_tensor() && !lender.is_foreign() && ir::is_dense(graph.type(node.results[0]));
}

std::vector<ir::ValueId> operands_read(const ir::Graph& graph, const ir::Node& node) {
  std::vector<ir::ValueId> operands = ir::operands_of(node);
  if (borrows_shape(graph, node)) operands.erase(operands.begin());
  return operands;
}

bool minds_layout(const ir::Node& node) { return ir::is_view(node) || node.op.starts_with("aten.as_strided"); }

Uses::Uses(const ir::Graph& graph, const Sizes& sizes)
    : graph_(graph),
      roots_(ir::storage_roots(graph)),
      owners_(graph.types.size()),
      producers_(ir::producers(graph)),
      reads_(graph.types.size()),
      escapes_(graph.types.size()) {
  std::iota(owners_.begin(), owners_.end(), 0);
  for (int at = 0; at < std::ssize(graph.nodes); ++at) {
    const ir::Node& node = graph.nodes[at];
    if (node.op == window_op || is_transparent_view(graph, node, sizes)) {
      for (const ir::ValueId result : node.results) owners_[result] = owners_[node.args[0].value()];
      continue;
    }
    const bool may_keep = !node.op.starts_with("aten.") && node.op != piece_op && node.op != write_op;
    for (const ir::ValueId operand : operands_read(graph, node)) {
      reads_[roots_[operand]].push_back({at, operand});
      if (may_keep) escapes_[roots_[operand]] = true;
    }
  }
  for (const ir::ValueId output : ir::values_in(graph.outputs)) escapes_[roots_[output]] = true;
}

bool Uses::is_whole(ir::ValueId value) const {
  return owner(value) == root(value) && covers(graph_.type(value), graph_.type(root(value)));
}

}  // namespace fxfarm::passes
