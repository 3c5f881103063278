// A plug-in pass: replaces GELU by the cheaper x * sigmoid(1.702 x), except in regions with the hint fast_gelu=False.
//
//   fxfarm worker --plugin libfast_gelu.so ...        or, for the embedded farm, the option `plugins`
//   torch.compile(model, backend="fxfarm", options={"farm_passes": ["fast_gelu"]})
#include "passes/plugin_entry.hpp"

namespace {

using fxfarm::ir::Ref;
using fxfarm::passes::Replacement;
using fxfarm::passes::Rewriter;

constexpr double slope = 1.702;

std::optional<Replacement> replace_gelu(Rewriter& rewriter, const fxfarm::ir::Node& node) {
  if (node.op != "aten.gelu.default" || node.origin.flag("fast_gelu") == false) return std::nullopt;
  const fxfarm::ir::Arg& x = node.args[0];
  const fxfarm::ir::Type type = rewriter.type(node.results[0]);
  const Ref scaled{rewriter.emit("aten.mul.Tensor", {x, slope}, type)};
  const Ref gate{rewriter.emit("aten.sigmoid.default", {scaled}, type)};
  return Replacement{rewriter.emit("aten.mul.Tensor", {x, gate}, type)};
}

}  // namespace

FXFARM_PLUGIN(passes) {
  passes.push_back({
      .name = "fast_gelu",
      .stage = fxfarm::ir::Stage::post_grad,
      .uuid = "1",
      .run = [](fxfarm::ir::Graph& graph,
                const auto& /*context*/) { return fxfarm::passes::rewrite(graph, replace_gelu); },
      .before = {"decompose"},
  });
}
