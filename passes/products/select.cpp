#include "passes/built_in.hpp"

#include "ir/ops.hpp"
#include "kernels/products/attention.hpp"
#include "passes/products/selector.hpp"

namespace fxfarm::passes {

using namespace kernels;
using namespace kernels::products;

namespace {

/// `a @ b`, where `b` may be a vector, and both may have one batch dimension.
Contraction matrix_product(const ir::Type& a, const ir::Type& b) {
  Contraction contraction;
  const int batch = a.rank() - 2;
  if (batch > 0) contraction.kept.push_back({a.sizes[0], {a.strides[0], b.strides[0]}});
  contraction.kept.push_back({a.sizes[batch], {a.strides[batch], std::nullopt}});
  if (b.rank() > 1) contraction.kept.push_back({b.sizes.back(), {std::nullopt, b.strides.back()}});
  contraction.summed.push_back({a.sizes.back(), {a.strides.back(), b.strides[batch]}});
  return contraction;
}

bool replace_product(Selector& rewriter, const ir::Arg& a, const ir::Arg& b, const ir::Type& type,
                     const std::function<ir::ValueId()>& result) {
  const auto product = rewriter.choose(matrix_product(rewriter.type(a), rewriter.type(b)), type, b);
  if (product) rewriter.define_product(type.rank() == 3 ? "bmm" : "mm", *product, {a.value(), b.value()}, result());
  return product.has_value();
}

bool replace_plain(Selector& rewriter, const ir::Node& node) {
  const ir::ValueId result = node.results[0];
  return replace_product(rewriter, node.arg("mat1"), node.arg("mat2"), rewriter.type(ir::Ref{result}),
                         [&] { return result; });
}

/// The sum is a node of its own, which fuses like any other.
bool replace_with_addend(Selector& rewriter, const ir::Node& node) {
  const ir::Arg &beta = node.arg("beta"), &alpha = node.arg("alpha");
  if (beta.get<ir::Expr>() != nullptr || alpha.get<ir::Expr>() != nullptr)
    return rewriter.decline("a factor is symbolic");
  // Whether a NaN in the product counts under a factor of zero depends on the library and the sizes, so ATen decides.
  const auto vanishes = [](const ir::Arg& factor) { return static_cast<float>(factor.real()) == 0; };
  if (vanishes(alpha) || (vanishes(beta) && beta.real() != 0)) return rewriter.decline("a factor is zero");
  const ir::Type type = rewriter.type(ir::Ref{node.results[0]});
  ir::Ref sums;
  if (!replace_product(rewriter, node.arg("mat1"), node.arg("mat2"), type,
                       [&] { return sums.id = rewriter.declare(type); })) {
    return false;
  }
  if (beta.real() == 0) {  // then not even a NaN in the addend counts
    rewriter.define("aten.mul.Tensor", {sums, alpha}, node.results);
    return true;
  }
  if (alpha.real() != 1) sums = rewriter.add("aten.mul.Tensor", {sums, alpha}, type);
  const ir::Arg addend = beta.real() == 1
                             ? node.arg("self")
                             : rewriter.add("aten.mul.Tensor", {node.arg("self"), beta},
                                            ir::Type::contiguous(type.dtype, rewriter.type(node.arg("self")).sizes));
  rewriter.define("aten.add.Tensor", {sums, addend, 1}, node.results);
  return true;
}

bool replace_attention(Selector& rewriter, const ir::Node& node) {
  if (const char* reason = obstacle_to_attention(rewriter.graph(), node, rewriter.sizes(), rewriter.target()))
    return rewriter.decline(reason);
  rewriter.define(std::string(node.takes("grad") ? attention_backward_op : attention_op), node.args, node.results);
  return true;
}

// clang-format off
const ir::OpRules<bool (*)(Selector&, const ir::Node&)> rules(ir::OpKind::heavy, {
    {"aten.mm.default", "", replace_plain},
    {"aten.mv.default", "", replace_plain},
    {"aten.bmm.default", "", replace_plain},
    {"aten.addmm.default", "", replace_with_addend},
    {"aten.addmv.default", "", replace_with_addend},
    {"aten.baddbmm.default", "", replace_with_addend},
    {"aten.convolution.default", "", replace_convolution},
    {"aten.convolution_backward.default", "", replace_convolution_backward},
    {"aten._scaled_dot_product_flash_attention_for_cpu.default", "", replace_attention},
    {"aten._scaled_dot_product_flash_attention_for_cpu_backward.default", "", replace_attention},
});
// clang-format on

}  // namespace

bool select_products(ir::Graph& graph, const PassContext& context) {
  Selector rewriter(graph, context);
  return rewriter.redefine([&](const ir::Node& node) {
    const auto* rule = rules.find(node.op);
    if (rule == nullptr || rewriter.constants().contains(node.results.at(0))) return false;
    const char* obstacle = obstacle_to_product(graph, node, rewriter.sizes());
    const bool replaced = obstacle != nullptr ? rewriter.decline(obstacle) : (*rule)(rewriter, node);
    if (const char* reason = rewriter.take_reason()) context.decline(node, reason);
    return replaced;
  });
}

}  // namespace fxfarm::passes
