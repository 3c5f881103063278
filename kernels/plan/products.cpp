#include "kernels/plan/products.hpp"

#include "kernels/lowering/roles.hpp"
#include "kernels/products/attention.hpp"
#include "kernels/products/binding.hpp"
#include "kernels/products/epilogue.hpp"
#include "kernels/products/product_op.hpp"

namespace fxfarm::kernels::products {
namespace {

DraftKernel lower_product(const ir::Node& node, const ir::Step& step) {
  ir::Product product = product_of(node);
  ir::Factor& right = product.rights[0];
  for (ir::Factor* factor : {&product.left, &right}) factor->buffer = step.args.at(factor->buffer).value();
  const ir::Shape extents{size_of(right.batch), size_of(product.left.outer), size_of(right.outer)};
  return {{.nests = {plain_epilogue(extents, step.results.at(0))}, .product = std::move(product)}, product_name(node)};
}

DraftKernel lower_attention(const ir::Node& node, const ir::Step& step, const ir::Plan& plan) {
  return {{.attention = describe_attention({.op = node.op, .args = step.args, .results = step.results}, plan.types)},
          node.op == attention_op ? "attention" : "attention_backward"};
}

}  // namespace

std::optional<DraftKernel> lower(const ir::Node& node, ir::Step& step, const ir::Plan& plan) {
  if (node.op != product_op && node.op != attention_op && node.op != attention_backward_op) return std::nullopt;
  DraftKernel drafted = node.op == product_op ? lower_product(node, step) : lower_attention(node, step, plan);
  step.kind = ir::StepKind::kernel;
  step.args.clear();
  drafted.kernel = bind_to_step(std::move(drafted.kernel), step, plan.types);
  drafted.kernel.parallel = may_use_threads(node);
  drafted.fusible = may_fuse(node);
  if (!node.origin.source.empty()) drafted.sources = {node.origin.source};
  return drafted;
}

}  // namespace fxfarm::kernels::products
