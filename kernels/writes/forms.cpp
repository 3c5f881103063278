#include "kernels/writes/forms.hpp"

#include <algorithm>

#include "ir/ops.hpp"
#include "kernels/lowering/rules.hpp"
#include "kernels/rewriter.hpp"
#include "kernels/writes/ops.hpp"
#include "kernels/writes/uses.hpp"

namespace fxfarm::kernels::writes {
namespace {

using ir::Node;

/// The scatter into zeros that gives the result of `select_backward` or its kin.
std::optional<std::string> scatter_for(const Node& node) {
  if (!node.op.ends_with("_backward.default")) return std::nullopt;
  for (const std::string view : {"aten.select", "aten.slice", "aten.diagonal"}) {
    if (node.op == view + "_backward.default") return view + "_scatter.default";
  }
  return std::nullopt;
}

}  // namespace

void spell_out_gradients(ir::Graph& graph, const Sizes& sizes, int fewest) {
  const auto count = std::ranges::count_if(graph.nodes, [](const Node& node) { return scatter_for(node).has_value(); });
  if (count < fewest) return;
  Rewriter rewriter(graph, sizes);
  rewriter.rewrite([&](const Node& node) {
    const std::optional<std::string> scatter = scatter_for(node);
    if (!scatter || node.origin.is_exact() || result_of(graph, node).exotic) return false;
    const ir::Type type = result_of(graph, node);
    ir::ArgList args = node.args;
    args[1] = args[0];
    args[0] = rewriter.add("aten.full.default", {type.sizes, 0, type.dtype, {}, {}, {}}, type);
    rewriter.define(*scatter, std::move(args), node.results);
    return true;
  });
}

void drop_copies_of_views(ir::Graph& graph, const Sizes& sizes) {
  const Uses uses(graph, sizes);
  // The types of views count on the layout of what they view.
  std::vector<bool> is_viewed(graph.types.size());
  for (const ir::Node& node : graph.nodes) {
    if (ir::is_view(node) || node.op.starts_with("aten.as_strided")) is_viewed[node.args[0].value()] = true;
  }
  for (ir::Node& node : graph.nodes) {
    if (node.op != "aten.clone.default") continue;
    const ir::ValueId source = node.args[0].value();
    const ir::ValueId copy = node.results[0];
    const auto changes_it = [&](const Uses::Read& read) {
      const ir::Node& reader = graph.nodes[read.node];
      return in_place_overload(reader.op) && reader.args[0].value() == copy;
    };
    if (uses.is_whole(source) || graph.type(source).exotic || is_viewed[copy] || uses.escapes(copy)) continue;
    if (std::ranges::none_of(uses.reads(copy), changes_it)) continue;
    node.op = "aten.alias.default";
    node.args.resize(1);
    graph.types[copy] = graph.type(source);
  }
}

}  // namespace fxfarm::kernels::writes
