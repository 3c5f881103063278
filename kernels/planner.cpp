#include "kernels/planner.hpp"

#include "ir/ops.hpp"
#include "kernels/backward/parts.hpp"
#include "kernels/backward/wiring.hpp"
#include "kernels/frozen/constants.hpp"
#include "kernels/frozen/fold.hpp"
#include "kernels/frozen/winograd.hpp"
#include "kernels/fusion/groups.hpp"
#include "kernels/images/layout.hpp"
#include "kernels/images/windows.hpp"
#include "kernels/lowering/roles.hpp"
#include "kernels/lowering/tidy.hpp"
#include "kernels/plan/batches.hpp"
#include "kernels/plan/catalogue.hpp"
#include "kernels/plan/in_place.hpp"
#include "kernels/plan/memory.hpp"
#include "kernels/plan/writes.hpp"
#include "kernels/products/merge.hpp"
#include "kernels/products/select.hpp"
#include "kernels/writes/chains.hpp"
#include "kernels/writes/junctions.hpp"

namespace fxfarm::kernels {
namespace {

using FindConstants = std::function<products::Constants()>;

/// Inputs that overlap must all keep their old contents until the end.
std::span<const ir::Mutation> updates_in_place(const ir::Convention& convention) {
  return convention.overlaps.empty() ? convention.mutations : std::span<const ir::Mutation>();
}

/// Each step adds nodes, so the constants are found anew for the next.
void fuse_graph(
    ir::Graph& graph, const Sizes& sizes, ir::Target target, std::span<const ir::Mutation> mutations = {},
    const FindConstants& constants = [] { return products::Constants(); }) {
  for (ir::Node& node : graph.nodes) {
    if (node.op == ir::fused_op) continue;
    for (ir::Graph& region : node.regions) fuse_graph(region, sizes, target);
  }
  tidy_layouts(graph, sizes);
  separate_views(graph, sizes);
  writes::restate_chains(graph, sizes, mutations);
  expand_windows(graph, sizes);
  frozen::use_winograd(graph, sizes, target, constants());
  products::select(graph, sizes, target, constants());
  frozen::gather_constants(graph, constants());
  graph = group_nodes(graph, sizes);
}

using HintCounts = std::map<std::string, std::int32_t>;

struct Place {
  /// `recompute` is honoured only in a graph that the partitioner took a backward graph from.
  bool partitioned = false;
  bool in_group = false;
};

void count_honoured_hints(const ir::Graph& graph, Place place, HintCounts& counts) {
  for (const ir::Node& node : graph.nodes) {
    for (const ir::Graph& region : node.regions) {
      count_honoured_hints(region, {.partitioned = place.partitioned, .in_group = node.op == ir::fused_op}, counts);
    }
    if (node.origin.hints.empty() || !node.regions.empty() || ir::is_view(node)) continue;
    if (!may_fuse(node)) ++counts["fuse=false"];
    if (place.in_group && !may_use_threads(node)) ++counts["parallel=false"];
    if (!place.in_group && node.origin.is_exact()) ++counts["exact=true"];
    if (const auto recompute = node.origin.flag("recompute"); recompute && place.partitioned) {
      ++counts[*recompute ? "recompute=true" : "recompute=false"];
    }
  }
}

ir::Plan plan_graph(const ir::Graph& graph, const Sizes& sizes, Catalogue& catalogue,
                    std::span<const ir::Mutation> mutations = {}) {
  Draft draft = draft_plan(graph, sizes, [&](const ir::Graph& region) { return plan_graph(region, sizes, catalogue); });
  products::merge(draft);
  place_writes(draft, sizes, mutations);
  update_in_place(draft, mutations);
  form_batches(draft);
  catalogue.take(draft);
  plan_memory(draft.plan, sizes);
  return std::move(draft.plan);
}

}  // namespace

void fuse(ir::Program& program, ir::Target target, const ir::Options& options, const ir::CallState& state) {
  const Sizes sizes(program.symbols);
  const auto constants = [&] { return options.frozen ? frozen::constants_of(program, state) : products::Constants(); };
  frozen::fold_into_convolutions(program.graph, sizes, constants());
  choose_layouts(program, sizes);
  fuse_graph(program.graph, sizes, target, updates_in_place(program.convention), constants);
  if (!program.backward) return;
  writes::narrow_junctions(*program.backward, sizes);
  separate_parts(*program.backward, program.convention);
  for (ir::Graph* part : graphs_of_parts(*program.backward)) fuse_graph(*part, sizes, target);
}

Planned plan(const ir::Program& program, ir::Target target) {
  const Sizes sizes(program.symbols);
  Planned planned{
      .artifact = {
          .target = target, .symbols = program.symbols, .guards = program.guards, .convention = program.convention}};
  ir::Artifact& artifact = planned.artifact;
  Catalogue catalogue(planned);
  const ir::Convention& convention = program.convention;
  artifact.forward = plan_graph(program.graph, sizes, catalogue, updates_in_place(convention));
  catalogue.settle(std::array{&artifact.forward});
  frozen::split_off_constants(artifact);
  count_honoured_hints(program.graph, {.partitioned = program.backward.has_value()}, artifact.honoured_hints);
  if (program.backward) {
    artifact.backward = plan_backward(*program.backward, convention,
                                      [&](const ir::Graph& part) { return plan_graph(part, sizes, catalogue); });
    std::vector<ir::Plan*> parts;
    for (ir::BackwardPart& part : artifact.backward) parts.push_back(&part.plan);
    catalogue.settle(parts);
    count_honoured_hints(*program.backward, {}, artifact.honoured_hints);
  }
  return planned;
}

}  // namespace fxfarm::kernels
