#include "kernels/plan/products.hpp"

#include <algorithm>

#include "kernels/lowering/roles.hpp"
#include "kernels/plan/binding.hpp"
#include "kernels/products/attention.hpp"
#include "kernels/products/epilogue.hpp"
#include "kernels/products/product_op.hpp"
#include "kernels/products/score_function.hpp"

namespace fxfarm::kernels::products {
namespace {

DraftKernel lower_product(const ir::Node& node, const ir::Step& step, const ir::Plan& plan) {
  ir::Product product = product_of(step.args);
  const ir::Factor& right = product.rights[0];
  const ir::Shape extents{size_of(right.batch), size_of(product.left.outer), size_of(right.outer)};
  const ir::ValueId sums = step.results.at(0);
  return {{.nests = {plain_epilogue(extents, sums, plan.types[sums].dtype)}, .product = std::move(product)},
          product_name(node)};
}

DraftKernel lower_attention(const ir::Node& node, const ir::Step& step, const ir::Plan& plan) {
  return {{.attention = describe_attention({.op = node.op, .args = step.args, .results = step.results}, plan.types)},
          node.op == attention_op ? "attention" : "attention_backward"};
}

DraftKernel lower_flex_attention(ir::Node node, const ir::Step& step, const ir::Plan& plan, const Sizes& sizes) {
  node.args = step.args;
  node.results = step.results;
  const ir::FlexAttention attention(node);
  const std::vector<ir::ValueId>& inputs = attention.function.inputs;
  ir::Nest nest = lower_score_function(attention.function, attention.key_block, sizes).value();
  for (ir::Instr& instr : nest.body) {
    if (!is_access(instr)) continue;
    instr.buffer = attention.operands.at(std::ranges::find(inputs, instr.buffer) - inputs.begin() - 1).value();
  }
  return {{.nests = {std::move(nest)}, .attention = describe_attention(plain_attention(node), plan.types)},
          "flex_attention"};
}

}  // namespace

std::optional<DraftKernel> lower(const ir::Node& node, ir::Step& step, const ir::Plan& plan, const Sizes& sizes) {
  DraftKernel drafted;
  if (node.op == product_op) {
    drafted = lower_product(node, step, plan);
  } else if (node.op == attention_op || node.op == attention_backward_op) {
    drafted = lower_attention(node, step, plan);
  } else if (node.op == tiled_flex_op) {
    drafted = lower_flex_attention(node, step, plan, sizes);
  } else {
    return std::nullopt;
  }
  step.kind = ir::StepKind::kernel;
  step.args.clear();
  drafted.kernel = bind_to_step(std::move(drafted.kernel), step, plan.types);
  drafted.kernel.parallel = may_use_threads(node);
  drafted.fusible = may_fuse(node);
  if (!node.origin.source.empty()) drafted.sources = {node.origin.source};
  return drafted;
}

}  // namespace fxfarm::kernels::products
