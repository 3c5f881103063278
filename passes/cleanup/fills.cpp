#include "ir/ops.hpp"
#include "passes/built_in.hpp"
#include "passes/rewriter.hpp"

namespace fxfarm::passes {

bool detach_fills(ir::Graph& graph, const PassContext& /*context*/) {
  return rewrite(graph, [](Rewriter& rewriter, const ir::Node& node) -> std::optional<Replacement> {
    if (node.origin.phase != ir::Phase::backward || ir::kind_of(node) != ir::OpKind::fill) return std::nullopt;
    const ir::Node* lender = node.args[0].is_value() ? rewriter.producer(node.args[0].value()) : nullptr;
    const ir::Type type = rewriter.type(node.results[0]);
    const ir::Arg value = ir::fill_value(node);
    if (!lender || lender->origin.phase == ir::Phase::backward || !value.is_number()) return std::nullopt;
    if (type.is_foreign() || !ir::is_dense(type)) return std::nullopt;
    return Replacement{rewriter.emit("aten.full.default", {type.sizes, value, type.dtype, {}, {}, {}}, type)};
  });
}

}  // namespace fxfarm::passes
