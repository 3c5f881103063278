#include "passes/built_in.hpp"

#include "ir/ops.hpp"
#include "kernels/products/attention.hpp"
#include "passes/products/selector.hpp"

namespace fxfarm::passes {

using namespace kernels;
using namespace kernels::products;

namespace {

/// One query alone costs about a seventh of a vector of eight.
constexpr int most_single_queries = 6;

bool has_few_queries(const ir::Type& queries, const ir::Type& keys) {
  const ir::Expr rows = queries.sizes[2] * ir::floordiv(queries.sizes[1], keys.sizes[1]);
  return queries.sizes[2] == 1 || rows.constant().value_or(INT64_MAX) <= most_single_queries;
}

/// The routines compute in float32. Only that for few queries reads narrower keys and values.
bool replace_attention(Selector& rewriter, const ir::Node& node) {
  if (const char* reason = obstacle_to_attention(rewriter.graph(), node, rewriter.sizes(), rewriter.target()))
    return rewriter.decline(reason);
  const ir::Type keys = rewriter.type(node.arg("key"));
  const bool backward = node.takes("grad");
  // A backward pass needs the logarithms of the very scores that it computes, which are summed in the tiles' order.
  const bool few =
      !backward && !rewriter.is_read(node.results.at(1)) && has_few_queries(rewriter.type(node.arg("query")), keys);
  // With AVX512-BF16 alone, ATen's attention is half as fast as this is in float32.
  if (!few && rewriter.instructions_for(keys.dtype) == Instructions::amx) return rewriter.decline(has_library);
  ir::Node wide = node;
  if (few) wide.results.pop_back();
  for (ir::Arg& arg : wide.args) {
    const bool stays = few && (&arg == &wide.arg("key") || &arg == &wide.arg("value"));
    if (arg.is_value() && rewriter.type(arg).is_tensor() && !stays) arg = rewriter.widened(arg).arg();
  }
  const std::function<void(std::size_t)> define_from = [&](std::size_t k) {
    if (k == wide.results.size())
      return rewriter.define(std::string(backward ? attention_backward_op : attention_op), wide.args, wide.results);
    rewriter.round_once(node.results[k], [&](ir::ValueId result) {
      wide.results[k] = result;
      define_from(k + 1);
    });
  };
  define_from(0);
  return true;
}

// clang-format off
const ir::OpRules<bool (*)(Selector&, const ir::Node&)> rules(ir::OpKind::heavy, {
    {"aten.mm.default", "", replace_plain_product},
    {"aten.mv.default", "", replace_plain_product},
    {"aten.bmm.default", "", replace_plain_product},
    {"aten.addmm.default", "", replace_product_with_addend},
    {"aten.addmv.default", "", replace_product_with_addend},
    {"aten.baddbmm.default", "", replace_product_with_addend},
    {"aten._int_mm.default", "Tensor self, Tensor bytes", replace_integer_product},
    {"aten._weight_int8pack_mm.default", "Tensor self, Tensor bytes, Tensor scales", replace_product_with_scales},
    {"aten._weight_int4pack_mm_for_cpu.default", "Tensor self, Tensor bytes, int group, Tensor table", replace_product_of_nibbles},
    {"aten.convolution.default", "", replace_convolution},
    {"aten.convolution_backward.default", "", replace_convolution_backward},
    {"aten._scaled_dot_product_flash_attention_for_cpu.default", "", replace_attention},
    {"aten._scaled_dot_product_flash_attention_for_cpu_backward.default", "", replace_attention},
});
// clang-format on

}  // namespace

bool select_products(ir::Graph& graph, const PassContext& context) {
  Selector rewriter(graph, context);
  const bool changed = rewriter.redefine([&](const ir::Node& node) {
    const auto* rule = rules.find(node.op);
    if (rule == nullptr || rewriter.constants().contains(node.results.at(0))) return false;
    const char* obstacle = obstacle_to_product(graph, node, rewriter.sizes());
    const bool replaced = obstacle != nullptr ? rewriter.decline(obstacle) : (*rule)(rewriter, node);
    if (const char* reason = rewriter.take_reason()) context.decline(node, reason);
    return replaced;
  });
  // What widened or dequantised a weight may have lost its only reader.
  if (changed) remove_dead_code(graph, context);
  return changed;
}

}  // namespace fxfarm::passes
