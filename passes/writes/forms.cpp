#include "passes/writes/forms.hpp"

#include <algorithm>
#include <map>

#include "ir/ops.hpp"
#include "kernels/lowering/rules.hpp"
#include "kernels/lowering/windows.hpp"
#include "kernels/lowering/write_ops.hpp"
#include "passes/rewriter.hpp"
#include "passes/writes/uses.hpp"

namespace fxfarm::passes {

using namespace kernels;

namespace {

/// The scatter into zeros that gives the result of `select_backward` or its kin.
std::optional<std::string> scatter_for(const Node& node) {
  if (!node.op.ends_with("_backward.default")) return std::nullopt;
  for (const std::string view : {"aten.select", "aten.slice", "aten.diagonal"}) {
    if (node.op == view + "_backward.default") return view + "_scatter.default";
  }
  return std::nullopt;
}

}  // namespace

void spell_out_gradients(ir::Graph& graph) {
  const auto count = std::ranges::count_if(graph.nodes, [](const Node& node) { return scatter_for(node).has_value(); });
  if (count < shortest_chain) return;
  Rewriter rewriter(graph);
  rewriter.redefine([&](const Node& node) {
    const std::optional<std::string> scatter = scatter_for(node);
    if (!scatter || node.origin.is_exact() || result_of(graph, node).is_foreign()) return false;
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
    if (minds_layout(node)) is_viewed[node.args[0].value()] = true;
  }
  for (ir::Node& node : graph.nodes) {
    if (node.op != "aten.clone.default") continue;
    const ir::ValueId source = node.args[0].value();
    const ir::ValueId copy = node.results[0];
    const auto changes_it = [&](const Uses::Read& read) {
      const ir::Node& reader = graph.nodes[read.node];
      return in_place_overload(reader.op) && reader.args[0].value() == copy;
    };
    if (uses.is_whole(source) || graph.type(source).is_foreign() || is_viewed[copy] || uses.escapes(copy)) continue;
    if (std::ranges::none_of(uses.reads(copy), changes_it)) continue;
    node.op = "aten.alias.default";
    node.args.resize(1);
    graph.types[copy] = graph.type(source);
  }
}

void copy_returned_gradients(ir::Graph& graph, const Sizes& sizes) {
  if (std::ranges::count_if(graph.nodes, is_scatter) < shortest_chain) return;
  const Uses uses(graph, sizes);
  const auto changes_it = [&](const Uses::Read& read) {
    return is_scatter(graph.nodes[read.node]) || graph.nodes[read.node].op == "aten.add.Tensor";
  };
  std::map<ir::ValueId, ir::ValueId> copies;
  for (ir::Arg& output : graph.outputs) {
    if (!output.is_value() || uses.owner(output.value()) == output.value() || uses.is_whole(output.value())) continue;
    const ir::ValueId view = output.value();
    const bool is_gradient = graph.nodes[uses.producer(view)].origin.phase == ir::Phase::backward;
    if (!is_gradient || uses.producer(uses.root(view)) < 0 || std::ranges::none_of(uses.reads(view), changes_it))
      continue;
    if (!copies.contains(view)) copies[view] = graph.add_value(packed(graph.type(view), sizes));
    output = ir::Ref{copies[view]};
  }
  Rewriter rewriter(graph);
  rewriter.redefine([&](const Node& node) {
    rewriter.append(node);
    for (const ir::ValueId result : node.results) {
      if (copies.contains(result)) rewriter.define("aten.clone.default", {ir::Ref{result}, {}}, {copies[result]});
    }
    return true;
  });
}

bool keep_layouts(ir::Graph& graph, const Sizes& sizes, std::span<const std::pair<ir::ValueId, ir::ValueId>> links) {
  const Uses uses(graph, sizes);
  std::map<ir::ValueId, std::vector<ir::ValueId>> views;
  for (ir::ValueId value = 0; value < std::ssize(graph.types); ++value) {
    if (uses.owner(value) != value) views[uses.owner(value)].push_back(value);
  }
  const auto sees_layout = [&](const Uses::Read& read) { return minds_layout(graph.nodes[read.node]); };
  bool changed = false;
  for (const auto& [result, base] : links) {
    const ir::Type old = graph.type(result);
    const ir::Type wanted = graph.type(base);
    if (ir::same_layout(old, wanted) || !uses.is_whole(base) || !ir::is_dense(wanted)) continue;
    if (uses.escapes(result) || std::ranges::any_of(uses.reads(result), sees_layout)) continue;
    std::map<ir::ValueId, ir::Type> types = {{result, wanted}};
    for (const ir::ValueId view : views[result]) {
      if (std::optional<ir::Type> type = moved(graph.type(view), old, wanted, sizes)) types[view] = std::move(*type);
    }
    if (types.size() <= views[result].size()) continue;
    for (auto& [value, type] : types) graph.types[value] = std::move(type);
    changed = true;
  }
  return changed;
}

}  // namespace fxfarm::passes
