#include "ir/ops.hpp"
#include "passes/built_in.hpp"
#include "passes/rewriter.hpp"

namespace fxfarm::passes {
namespace {

/// Keeps the pass linear on endless chains. Those of real models are a few views long.
constexpr int max_chain = 16;

}  // namespace

bool simplify_views(ir::Graph& graph, const PassContext& /*context*/) {
  return rewrite(graph, [](Rewriter& rewriter, const ir::Node& node) -> std::optional<Replacement> {
    if (node.results.size() != 1 || rewriter.type(node.results[0]).is_foreign()) return std::nullopt;
    // Two views of one tensor with one layout are the same, by whatever ops they came about.
    const ir::Node* link = &node;
    for (int step = 0; step < max_chain && link && ir::kind_of(*link) == ir::OpKind::view; ++step) {
      const ir::ValueId source = link->args[0].value();
      if (rewriter.can_stand_for(source, node.results[0])) return Replacement{source};
      link = rewriter.producer(source);
    }
    return std::nullopt;
  });
}

}  // namespace fxfarm::passes
