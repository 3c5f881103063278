#include "kernels/products/select.hpp"

#include "kernels/products/attention.hpp"
#include "kernels/products/convolution.hpp"

namespace fxfarm::kernels::products {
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

bool replace_product(ProductRewriter& rewriter, const ir::Arg& a, const ir::Arg& b, const ir::Type& type,
                     const std::function<ir::ValueId()>& result) {
  const auto product = rewriter.choose(matrix_product(rewriter.type(a), rewriter.type(b)), type, b);
  if (product) rewriter.define_product(type.rank() == 3 ? "bmm" : "mm", *product, {a.value(), b.value()}, result());
  return product.has_value();
}

/// (a, b)
bool replace_plain(ProductRewriter& rewriter, const ir::Node& node) {
  const ir::ValueId result = node.results[0];
  return replace_product(rewriter, node.args[0], node.args[1], rewriter.type(ir::Ref{result}), [&] { return result; });
}

/// (addend, a, b, beta, alpha). The sum is a node of its own, which fuses like any other.
bool replace_with_addend(ProductRewriter& rewriter, const ir::Node& node) {
  const ir::Arg &beta = node.args[3], &alpha = node.args[4];
  if (beta.get<ir::Expr>() != nullptr || alpha.get<ir::Expr>() != nullptr) return false;
  // Whether a NaN in the product counts under a factor of zero depends on the library and the sizes, so ATen decides.
  const auto vanishes = [](const ir::Arg& factor) { return static_cast<float>(factor.real()) == 0; };
  if (vanishes(alpha) || (vanishes(beta) && beta.real() != 0)) return false;
  const ir::Type type = rewriter.type(ir::Ref{node.results[0]});
  ir::Ref sums;
  if (!replace_product(rewriter, node.args[1], node.args[2], type, [&] { return sums.id = rewriter.declare(type); })) {
    return false;
  }
  if (beta.real() == 0) {  // then not even a NaN in the addend counts
    rewriter.define("aten.mul.Tensor", {sums, alpha}, node.results);
    return true;
  }
  if (alpha.real() != 1) sums = rewriter.add("aten.mul.Tensor", {sums, alpha}, type);
  const ir::Arg addend = beta.real() == 1
                             ? node.args[0]
                             : rewriter.add("aten.mul.Tensor", {node.args[0], beta},
                                            ir::Type::contiguous(type.dtype, rewriter.type(node.args[0]).sizes));
  rewriter.define("aten.add.Tensor", {sums, addend, 1}, node.results);
  return true;
}

using Rule = bool (*)(ProductRewriter&, const ir::Node&);

const std::map<std::string_view, Rule>& rules() {
  static const std::map<std::string_view, Rule> table{
      {"aten.mm.default", replace_plain},
      {"aten.mv.default", replace_plain},
      {"aten.bmm.default", replace_plain},
      {"aten.addmm.default", replace_with_addend},
      {"aten.addmv.default", replace_with_addend},
      {"aten.baddbmm.default", replace_with_addend},
      {"aten.convolution.default", replace_convolution},
      {"aten.convolution_backward.default", replace_convolution_backward},
      {"aten._scaled_dot_product_flash_attention_for_cpu.default", replace_attention},
      {"aten._scaled_dot_product_flash_attention_for_cpu_backward.default", replace_attention},
  };
  return table;
}

}  // namespace

void select(ir::Graph& graph, const Sizes& sizes, ir::Target target, const Constants& constants) {
  ProductRewriter rewriter(graph, sizes, target, constants);
  rewriter.rewrite([&](const ir::Node& node) {
    const auto rule = rules().find(node.op);
    return rule != rules().end() && !constants.contains(node.results.at(0)) && may_generate(graph, node, sizes) &&
           rule->second(rewriter, node);
  });
}

}  // namespace fxfarm::kernels::products
