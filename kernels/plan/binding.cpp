#include "kernels/plan/binding.hpp"

#include <algorithm>
#include <utility>

#include "kernels/lowering/scalars.hpp"
#include "kernels/products/epilogue.hpp"

namespace fxfarm::kernels {
namespace {

using namespace products;
using ir::Expr;
using ExprEdit = std::function<Expr(const Expr&)>;
using BufferEdit = std::function<std::int32_t(std::int32_t buffer, bool written)>;

void edit(ir::Factor& factor, const ExprEdit& expr, const BufferEdit& buffer) {
  factor.buffer = buffer(factor.buffer, false);
  factor.offset = expr(factor.offset);
  for (ir::ProductAxis* axis : {&factor.batch, &factor.outer, &factor.depth}) {
    for (ir::StridedRange& range : *axis) range = {expr(range.extent), expr(range.stride)};
  }
  if (auto& nibbles = factor.nibbles) {
    nibbles = {expr(nibbles->group), buffer(nibbles->table, false), buffer(nibbles->probe, false)};
  }
  if (!factor.quantisation) return;
  auto& [dtype, group, scales, zeros] = *factor.quantisation;
  group = expr(group);
  scales = buffer(scales, false);
  if (zeros) zeros = buffer(*zeros, false);
}

void edit(ir::Attention& attention, const ExprEdit& expr, const BufferEdit& buffer) {
  using enum ir::AttentionRole;
  for (Expr* size : {&attention.batch, &attention.heads, &attention.key_heads, &attention.queries, &attention.keys,
                     &attention.features, &attention.scale}) {
    *size = expr(*size);
  }
  const bool backward = std::ranges::count(attention.operands, result_gradient, &ir::AttentionOperand::role) > 0;
  for (ir::AttentionOperand& operand : attention.operands) {
    operand.buffer = buffer(operand.buffer, operand.role >= (backward ? query_gradient : result));
    operand.offset = expr(operand.offset);
    for (Expr& stride : operand.strides) stride = expr(stride);
  }
}

void edit(ir::Nest& nest, const ExprEdit& expr, const BufferEdit& buffer) {
  for (ir::Loop& loop : nest.loops) loop.extent = expr(loop.extent);
  for (ir::Instr& instr : nest.body) {
    const bool written = instr.kind == ir::InstrKind::store;
    if (written || instr.kind == ir::InstrKind::load) instr.buffer = buffer(instr.buffer, written);
    instr.index = expr(instr.index);
  }
}

void edit(ir::Kernel& kernel, const ExprEdit& expr, const BufferEdit& buffer) {
  if (kernel.attention) edit(*kernel.attention, expr, buffer);
  if (kernel.product) {
    edit(kernel.product->left, expr, buffer);
    for (ir::Factor& right : kernel.product->rights) edit(right, expr, buffer);
  }
  for (ir::Nest& nest : kernel.nests) edit(nest, expr, buffer);
}

}  // namespace

ir::Kernel unbind_from_step(ir::Kernel kernel, const ir::Step& step) {
  const auto given = [&](const Expr& leaf) { return leaf.is_symbol() ? step.scalars[leaf.value()] : leaf; };
  const auto global = [&](const Expr& expr) { return ir::substitute(expr, given); };
  edit(kernel, global, [&](std::int32_t buffer, bool) { return step.operands[buffer]; });
  if (kernel.product) std::ranges::for_each(kernel.nests, drop_single_turns);
  kernel.buffers.clear();
  kernel.scalars = 0;
  return kernel;
}

ir::Kernel bind_to_step(ir::Kernel kernel, ir::Step& step, std::span<const ir::Type> types) {
  step.operands.clear();
  step.scalars.clear();
  const bool any_shape = kernel.product && kernel.nests.size() == 1;
  const auto known = [&](const Expr& expr) { return in_scalars(expr, step.scalars); };
  const auto local = [&](const Expr& expr) {
    if (!any_shape) return known(expr);
    step.scalars.push_back(expr);
    return Expr::symbol(std::ssize(step.scalars) - 1);
  };
  const auto buffer = [&](ir::ValueId value, bool written) {
    const auto at = std::ranges::find(step.operands, value) - step.operands.begin();
    if (at == std::ssize(step.operands)) {
      step.operands.push_back(value);
      kernel.buffers.push_back({types[value].dtype, false, local(types[value].span()), types[value].on_host});
    }
    kernel.buffers[at].written |= written;
    return static_cast<std::int32_t>(at);
  };
  std::vector<ir::Nest> epilogues = any_shape ? std::exchange(kernel.nests, {}) : std::vector<ir::Nest>();
  edit(kernel, local, buffer);
  for (ir::Nest& nest : epilogues) {
    ir::Shape extents;
    for (const ir::Loop& loop : nest.loops) extents.push_back(local(loop.extent));
    edit(nest, known, buffer);
    kernel.nests.push_back(with_extents(std::move(nest), extents));
  }
  kernel.scalars = static_cast<std::int32_t>(step.scalars.size());
  return kernel;
}

}  // namespace fxfarm::kernels
