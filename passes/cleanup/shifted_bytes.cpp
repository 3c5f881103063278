// For VNNI, torchao writes a product of int8 as `_int_mm(a + 128, b) - 128 * b.sum(0)`, which reads each weight twice.
// Integers wrap, so the plain product is exactly the same.
#include "passes/built_in.hpp"
#include "passes/tensor.hpp"

namespace fxfarm::passes {
namespace {

constexpr int shift = 128;

/// The node that defines `arg`, if it is an `op` with a result in int32.
const ir::Node* made_by(const Rewriter& rewriter, const ir::Arg& arg, std::string_view op) {
  const ir::Node* node = arg.is_value() ? rewriter.producer(arg.value()) : nullptr;
  if (node == nullptr || node->op != op || node->origin.is_exact()) return nullptr;
  return rewriter.type(arg.value()).dtype == ir::DType::int32 ? node : nullptr;
}

bool is_shift_times_column_sums(const Rewriter& rewriter, const ir::Arg& arg, const ir::Arg& matrix) {
  const ir::Node* scaled = made_by(rewriter, arg, "aten.mul.Tensor");
  if (scaled == nullptr || scaled->args[1] != ir::Arg(shift)) return false;
  const ir::Node* sums = made_by(rewriter, scaled->args[0], "aten.sum.dim_IntList");
  return sums != nullptr && sums->args[0] == matrix && sums->args[1] == ir::Arg(ir::ArgList{0});
}

}  // namespace

bool unshift_bytes(ir::Graph& graph, const PassContext& context) {
  const std::vector<std::int64_t> samples = context.program.samples();
  return rewrite(graph, [&](Rewriter& rewriter, const ir::Node& node) -> std::optional<Replacement> {
    if (node.op != "aten.sub.Tensor" || node.origin.is_exact() || node.arg("alpha") != ir::Arg(1)) return std::nullopt;
    const ir::Node* found = made_by(rewriter, node.args[0], "aten._int_mm.default");
    if (found == nullptr || !is_shift_times_column_sums(rewriter, node.args[1], found->args[1])) return std::nullopt;
    const ir::Node product = *found;
    const Emitter emitter{rewriter, nullptr, samples, context.program.symbols};
    const Tensor shifted(emitter, product.args[0]);
    if (shifted.dtype() != ir::DType::uint8 || shifted.type().is_foreign()) return std::nullopt;
    const Tensor bytes = cast(cast(shifted, ir::DType::int32) - shift, ir::DType::int8);
    return rewriter.emit_like(product, {bytes.arg(), product.args[1]});
  });
}

}  // namespace fxfarm::passes
