#include "passes/built_in.hpp"

namespace fxfarm::passes {

std::vector<Pass> built_in_passes() {
  std::vector<Pass> passes;
  const auto add = [&](ir::Stage stage, const char* name, bool (*run)(ir::Graph&, const PassContext&)) {
    // The identity of the build is in every key, so it stands for the versions of these.
    Pass pass{.name = name, .stage = stage, .uuid = "built-in", .run = run, .built_in = true};
    if (!passes.empty() && passes.back().stage == stage) pass.after = {passes.back().name};
    passes.push_back(std::move(pass));
  };

  // Only tidying, so that the partitioner weighs what will really run. Copies stay: a copy may be what protects a saved
  // tensor from a later write to the original.
  add(ir::Stage::joint, "simplify_views", simplify_views);
  add(ir::Stage::joint, "detach_fills", detach_fills);
  add(ir::Stage::joint, "cse", merge_common_subexpressions);
  add(ir::Stage::joint, "dce", remove_dead_code);

  // Decomposing comes after partitioning so that custom passes see whole ops, and early here so that the rest clean up
  // after it. Folding exposes identities, and removing those exposes repeats.
  add(ir::Stage::post_grad, "unroll_foreach", unroll_foreach);
  add(ir::Stage::post_grad, "group_heads", group_heads);
  add(ir::Stage::post_grad, "decompose", decompose);
  add(ir::Stage::post_grad, "fold_constants", fold_constants);
  add(ir::Stage::post_grad, "simplify_algebra", simplify_algebra);
  add(ir::Stage::post_grad, "simplify_views", simplify_views);
  add(ir::Stage::post_grad, "cse", merge_common_subexpressions);
  add(ir::Stage::post_grad, "dce", remove_dead_code);
  return passes;
}

}  // namespace fxfarm::passes
