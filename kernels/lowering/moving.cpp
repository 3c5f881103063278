#include "kernels/lowering/moving.hpp"

namespace fxfarm::kernels {

std::int32_t append_moved(ir::Nest& nest, ir::Instr instr, std::span<const std::int32_t> numbers,
                          const ir::Shape* point) {
  for (std::int32_t& operand : instr.operands) operand = numbers[operand];
  if (instr.mask) instr.mask = numbers[*instr.mask];
  instr.index = ir::substitute(instr.index, [&](const ir::Expr& leaf) {
    if (leaf.fn() == ir::Fn::loaded) return ir::Expr::leaf(ir::Fn::loaded, numbers[leaf.value()]);
    return leaf.fn() == ir::Fn::loop && point != nullptr ? (*point)[leaf.value()] : leaf;
  });
  nest.body.push_back(std::move(instr));
  return static_cast<std::int32_t>(nest.body.size()) - 1;
}

}  // namespace fxfarm::kernels
