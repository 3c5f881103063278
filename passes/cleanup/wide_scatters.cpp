#include "ir/ops.hpp"
#include "passes/built_in.hpp"
#include "passes/tensor.hpp"

namespace fxfarm::passes {
namespace {

bool is_zeros(const Rewriter& rewriter, const ir::Arg& value) {
  const ir::Node* node = rewriter.producer(value.value());
  return node != nullptr && ir::kind_of(*node) == ir::OpKind::fill && ir::fill_value(*node) == ir::Arg(0);
}

bool is_gradient_of_embedding(const ir::Node& node) {
  return node.op == "aten.embedding_dense_backward.default" && !node.arg("scale_grad_by_freq").boolean();
}

bool is_gradient_of_indexing(const Rewriter& rewriter, const ir::Node& node) {
  return node.op == "aten.index_put.default" && node.arg("accumulate").boolean() &&
         is_zeros(rewriter, node.arg("self"));
}

/// The arguments of either, in float32.
std::optional<ir::ArgList> widened_args(const Emitter& emitter, const ir::Node& node, const ir::Type& wide) {
  const bool is_embedding = is_gradient_of_embedding(node);
  ir::ArgList args = node.args;
  ir::Arg& terms = args[is_embedding ? 0 : 2];
  if (!terms.is_value()) return std::nullopt;
  const ir::Type& type = emitter.rewriter.type(terms);
  if (type.dtype != emitter.rewriter.type(node.results[0]).dtype || type.is_foreign()) return std::nullopt;
  terms = cast({emitter, terms}, wide.dtype).arg();
  if (!is_embedding) args[0] = full(emitter, wide, 0).arg();
  return args;
}

}  // namespace

bool widen_scatters(ir::Graph& graph, const PassContext& context) {
  if (!ir::info(context.target).runs_grids() || context.state.deterministic) return false;
  const std::vector<std::int64_t> samples = context.program.samples();
  return rewrite(graph, [&](Rewriter& rewriter, const ir::Node& node) -> std::optional<Replacement> {
    if (node.origin.is_exact() || !(is_gradient_of_embedding(node) || is_gradient_of_indexing(rewriter, node)))
      return std::nullopt;
    ir::Type wide = rewriter.type(node.results[0]);
    const ir::DType narrow = std::exchange(wide.dtype, ir::DType::float32);
    if (!wide.is_tensor() || !ir::is_half(narrow) || wide.is_foreign() || wide.is_empty() || !ir::is_dense(wide))
      return std::nullopt;
    const Emitter emitter{rewriter, nullptr, samples, context.program.symbols};
    std::optional<ir::ArgList> args = widened_args(emitter, node, wide);
    if (!args) return std::nullopt;
    return Replacement{cast(emit(emitter, node.op.c_str(), std::move(*args), wide), narrow).arg().value()};
  });
}

}  // namespace fxfarm::passes
