#include "kernels/plan/planner.hpp"

#include <algorithm>

#include "ir/ops.hpp"
#include "kernels/lowering/roles.hpp"
#include "kernels/lowering/write_ops.hpp"
#include "kernels/plan/backward.hpp"
#include "kernels/plan/catalogue.hpp"
#include "kernels/plan/memory.hpp"

namespace fxfarm::kernels {
namespace {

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

/// Makes the step of `ir::prepared_op` the artifact's `prepare` plan.
void split_off_constants(ir::Artifact& artifact) {
  ir::Plan& forward = artifact.forward;
  const auto step = std::ranges::find(forward.steps, ir::prepared_op, &ir::Step::op);
  if (step == forward.steps.end()) return;
  artifact.prepare = std::move(step->regions.at(0));
  for (const ir::ValueId parameter : ir::values_in(step->args)) {
    const auto index = std::ranges::find(forward.inputs, parameter) - forward.inputs.begin();
    artifact.prepare_inputs.push_back(static_cast<std::int32_t>(index));
  }
  forward.inputs.insert(forward.inputs.end(), step->results.begin(), step->results.end());
  forward.steps.erase(step);
}

}  // namespace

Planned plan(const ir::Program& program, ir::Target target, const DraftPasses& run_passes) {
  const Sizes sizes(program.symbols);
  Planned planned{
      .artifact = {
          .target = target, .symbols = program.symbols, .guards = program.guards, .convention = program.convention}};
  ir::Artifact& artifact = planned.artifact;
  Catalogue catalogue(planned);
  const RegionPlanner plan_graph = [&](const ir::Graph& graph) {
    Draft draft = draft_plan(graph, sizes, plan_graph);
    draft.sizes = &sizes;
    draft.target = target;
    draft.mutations = updates_in_place(program, graph);
    run_passes(draft);
    catalogue.take(draft);
    plan_memory(draft.plan, sizes);
    return std::move(draft.plan);
  };
  artifact.forward = plan_graph(program.graph);
  catalogue.settle(std::array{&artifact.forward});
  split_off_constants(artifact);
  count_honoured_hints(program.graph, {.partitioned = program.backward.has_value()}, artifact.honoured_hints);
  if (program.backward) {
    artifact.backward = plan_backward(*program.backward, program.convention, plan_graph);
    std::vector<ir::Plan*> parts;
    for (ir::BackwardPart& part : artifact.backward) parts.push_back(&part.plan);
    catalogue.settle(parts);
    count_honoured_hints(*program.backward, {}, artifact.honoured_hints);
  }
  if (ir::info(target).runs_grids()) artifact.honoured_hints.erase("parallel=false");  // A grid is all threads.
  return planned;
}

}  // namespace fxfarm::kernels
