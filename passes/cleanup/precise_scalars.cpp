#include <algorithm>

#include "ir/ops.hpp"
#include "passes/built_in.hpp"
#include "passes/tensor.hpp"

namespace fxfarm::passes {
namespace {

bool is_arithmetic(const ir::Node& node) {
  if (ir::kind_of(node) != ir::OpKind::pointwise || node.origin.is_exact()) return false;
  const ir::Prim prim = *ir::find_op(node.op)->prim;
  return prim >= ir::Prim::add && prim <= ir::Prim::div &&
         (!node.takes("rounding_mode") || node.arg("rounding_mode").is_none());
}

std::optional<Replacement> in_float32(const Emitter& emitter, const ir::Node& node) {
  const Rewriter& rewriter = emitter.rewriter;
  const ir::Type result = rewriter.type(node.results[0]);
  if (!ir::is_half(result.dtype) || result.is_foreign() || result.is_empty() || !ir::is_dense(result))
    return std::nullopt;
  const auto is_scalar = [&](const ir::Arg& arg) { return !arg.is_value() || rewriter.type(arg).is_host_scalar(); };
  const auto is_plain = [&](const ir::Arg& arg) {
    return is_scalar(arg) || (rewriter.type(arg).is_tensor() && !rewriter.type(arg).is_foreign());
  };
  const auto operands = std::span(node.args).first(2);
  const bool has_factor = node.takes("alpha") && node.arg("alpha") != ir::Arg(1);
  if (!std::ranges::all_of(operands, is_plain) || !(has_factor || std::ranges::any_of(operands, is_scalar)))
    return std::nullopt;

  ir::ArgList args = node.args;
  for (ir::Arg& operand : std::span(args).first(2)) {
    if (!operand.is_value()) continue;
    const Tensor given(emitter, operand);
    operand = cast(is_scalar(operand) ? given : cast(given, result.dtype), ir::DType::float32).arg();
  }
  ir::Type wide = result;
  wide.dtype = ir::DType::float32;
  return Replacement{cast(emit(emitter, node.op.c_str(), std::move(args), wide), result.dtype).arg().value()};
}

}  // namespace

bool keep_scalars_precise(ir::Graph& graph, const PassContext& context) {
  if (!ir::info(context.target).runs_grids()) return false;
  const std::vector<std::int64_t> samples = context.program.samples();
  return rewrite(graph, [&](Rewriter& rewriter, const ir::Node& node) {
    return is_arithmetic(node) ? in_float32({rewriter, nullptr, samples, context.program.symbols}, node) : std::nullopt;
  });
}

}  // namespace fxfarm::passes
