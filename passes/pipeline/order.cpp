// The built-in passes, in the order in which they run.
#include <algorithm>

#include "ir/ops.hpp"
#include "kernels/fusion/groups.hpp"
#include "kernels/plan/passes.hpp"
#include "passes/built_in.hpp"
#include "passes/pipeline/run.hpp"

namespace fxfarm::passes {
namespace {

bool group_nodes(ir::Graph& graph, const PassContext& context) {
  graph = kernels::group_nodes(graph, kernels::Sizes(context.program.symbols));
  return std::ranges::count(graph.nodes, ir::fused_op, &ir::Node::op) > 0;
}

}  // namespace

std::vector<Pass> built_in_passes() {
  using enum ir::Stage;
  std::vector<Pass> passes;
  const auto add = [&](ir::Stage stage, const char* name, Pass pass) {
    pass.name = name;
    pass.stage = stage;
    pass.uuid = "built-in";  // The identity of the build is in every key, so it stands for the versions of these.
    pass.built_in = true;
    if (!passes.empty() && passes.back().stage == stage) pass.after = {passes.back().name};
    passes.push_back(std::move(pass));
  };

  // Only tidying, so that the partitioner weighs what will really run. Copies stay: a copy may be what protects a saved
  // tensor from a later write to the original.
  add(joint, "simplify_views", {.run = simplify_views});
  add(joint, "detach_fills", {.run = detach_fills});
  add(joint, "cse", {.run = merge_common_subexpressions});
  add(joint, "dce", {.run = remove_dead_code});

  // The partitioner runs here.

  // Decomposing comes after partitioning so that custom passes see whole ops, and early here so that the rest clean up
  // after it. Folding exposes identities, and removing those exposes repeats.
  add(post_grad, "unroll_foreach", {.run = unroll_foreach});
  add(post_grad, "group_heads", {.run = group_heads});
  add(post_grad, "unshift_bytes", {.run = unshift_bytes, .only_for_cpus = true});
  add(post_grad, "widen_scatters", {.run = widen_scatters});
  add(post_grad, "decompose", {.run = decompose});
  add(post_grad, "keep_scalars_precise", {.run = keep_scalars_precise});
  add(post_grad, "fold_constants", {.run = fold_constants});
  add(post_grad, "simplify_algebra", {.run = simplify_algebra});
  add(post_grad, "simplify_views", {.run = simplify_views});
  add(post_grad, "cse", {.run = merge_common_subexpressions});
  add(post_grad, "dce", {.run = remove_dead_code});

  // Folding needs a convolution next to its batch norm, before copies come between them. Layouts are chosen while the
  // backward graph is still one, since they pass to it through the saved tensors.
  add(fusion, "fold_into_convolutions", {.run = fold_into_convolutions, .only_for_cpus = true});
  add(fusion, "choose_layouts", {.run_on_program = choose_layouts, .only_for_cpus = true});
  add(fusion, "narrow_junctions", {.run_on_program = narrow_junctions});
  add(fusion, "separate_parts", {.run_on_program = separate_parts, .required = true});
  add(fusion, "tidy_layouts", {.run = tidy_layouts});
  add(fusion, "separate_views", {.run = separate_views});

  // The function of a flex attention is now as plain as it gets. The later passes see what comes out of it.
  add(fusion, "tile_flex_attention", {.run = tile_flex_attention, .only_for_cpus = true});
  add(fusion, "expand_flex_attention", {.run = expand_flex_attention, .required = true});
  add(fusion, "restate_chains", {.run = restate_chains});

  // Layouts are final. The special convolutions go first, and the rest become plain products. Each of these adds work
  // on weights, so the constants are gathered last.
  add(fusion, "expand_windows", {.run = expand_windows});
  add(fusion, "use_winograd", {.run = use_winograd, .only_for_cpus = true});
  add(fusion, "select_products", {.run = select_products, .only_for_cpus = true});
  add(fusion, "gather_constants", {.run = gather_constants});
  add(fusion, "group_nodes", {.run = group_nodes, .required = true});
  // Grouping settles the order of all else.
  add(fusion, "overlap_collectives", {.run = overlap_collectives});

  // Each group is now lowered to a kernel. Batches come last, since they must know all that a kernel writes.
  add(fusion, "merge_products", {.run_on_plan = kernels::merge_products});
  add(fusion, "place_writes", {.run_on_plan = kernels::place_writes, .required = true});
  add(fusion, "update_in_place", {.run_on_plan = kernels::update_in_place});
  add(fusion, "generate_scatters", {.run_on_plan = kernels::generate_scatters});
  add(fusion, "form_batches", {.run_on_plan = kernels::form_batches});
  return passes;
}

}  // namespace fxfarm::passes
