#include "kernels/lowering/cluster.hpp"

namespace fxfarm::kernels {

void rename_operands(Op& op, const std::vector<int>& renamed) {
  for (std::int32_t& operand : op.instr.operands) operand = renamed[operand];
  if (op.instr.mask) op.instr.mask = renamed[*op.instr.mask];
  if (op.index.regular()) return;
  op.index = op.index.with_rest(ir::substitute(op.index.rest(), [&](const ir::Expr& leaf) {
    return leaf.fn() == ir::Fn::loaded ? ir::Expr::leaf(ir::Fn::loaded, renamed[leaf.value()]) : leaf;
  }));
}

void FlatNest::reindex(Axes new_axes, std::span<const Index> images) {
  axes = std::move(new_axes);
  for (Op& op : ops) op.index = op.index.through(images);
}

}  // namespace fxfarm::kernels
