#include "ir/error.hpp"
#include "passes/pipeline/plugin.hpp"
#include "run.hpp"

using namespace fxfarm;
using Catch::Contains;
using passes::Pass;
using passes::Registry;

namespace {

Pass idle(const std::string& name, std::vector<std::string> before = {}, std::vector<std::string> after = {}) {
  return {name,
          ir::Stage::joint,
          "1",
          [](ir::Graph&, const passes::PassContext&) { return false; },
          std::move(before),
          std::move(after)};
}

std::string joint_order(const passes::PassSet& set) {
  std::string names;
  for (const auto& pass : set) names += pass->stage == ir::Stage::joint ? pass->name + " " : "";
  return names;
}

}  // namespace

TEST_CASE("options select passes, and constraints order them") {
  Registry registry;
  registry.add(idle("c"));
  registry.add(idle("b", {"a"}));
  registry.add(idle("a"));
  registry.add(idle("late", {"dce"}, {"cse"}));
  CHECK(joint_order(registry.select({})) == "simplify_views detach_fills cse dce ");
  CHECK(joint_order(registry.select({.farm_passes = {"late", "c", "a", "b"}})) ==
        "b a c simplify_views detach_fills cse late dce ");
  CHECK(joint_order(registry.select({.disable_passes = {"cse"}, .farm_passes = {"late"}})) ==
        "simplify_views detach_fills late dce ");
  registry.add(idle("more"));
  CHECK(joint_order(registry.select({.farm_passes = {"late", "more"}})) ==
        "more simplify_views detach_fills cse late dce ");
}

TEST_CASE("mistakes in registering are named") {
  Registry registry;
  registry.add(idle("a", {"b"}));
  registry.add(idle("b", {"a"}));
  registry.add(idle("lost", {"nobody"}));
  CHECK_THROWS_WITH(registry.add(idle("a")), Contains("has a pass of that name"));
  CHECK_THROWS_WITH(registry.select({.farm_passes = {"a", "b"}}), Contains("cycle among the passes a, b"));
  CHECK_THROWS_WITH(registry.select({.farm_passes = {"lost"}}), Contains("'nobody', which is no joint pass"));
  CHECK_THROWS_WITH(registry.select({.disable_passes = {"nobody"}}), Contains("disable_passes names 'nobody'"));
  CHECK_THROWS_WITH(passes::load_plugin("missing.so", "", registry), Contains("cannot load the plug-in missing.so"));
}

TEST_CASE("a pass that throws or breaks the graph is named") {
  ir::Program program = testing::after({}, "graph(%x: int8[2]) { return %x }");
  const auto run = [&](decltype(Pass::run) function) {
    const auto pass = std::make_shared<const Pass>(Pass{"mine", ir::Stage::joint, "1", std::move(function)});
    passes::run_stage(ir::Stage::joint, program, {pass}, {});
  };
  CHECK_THROWS_WITH(run([](auto&, auto&) -> bool { throw std::runtime_error("no luck"); }),
                    "the pass 'mine' failed: no luck");
  CHECK_THROWS_WITH(run([](ir::Graph& graph, auto&) {
                      graph.inputs.clear();
                      return true;
                    }),
                    Contains("the pass 'mine' left an invalid graph"));
}

TEST_CASE("a run records what the pass changed") {
  ir::Program program = testing::after({}, "graph(%x: int8[2]) { %y: int8[2] = aten.neg.default(%x) return %x }");
  const auto runs = passes::run_named({"dce", "dce"}, program, Registry(), {}).runs;
  CHECK((runs[0].changed && !runs[1].changed));
  CHECK(runs[0].op_changes == std::map<std::string, std::int32_t>{{"aten.neg.default", -1}});
}

TEST_CASE("a plug-in's fusion pass sees groups, and a required pass cannot be disabled") {
  Registry registry;
  Pass mine = idle("a");
  mine.stage = ir::Stage::fusion;
  registry.add(mine);
  const passes::PassSet chosen = registry.select({.farm_passes = {"a"}});
  const auto at = std::ranges::find(chosen, "a", [](const auto& pass) { return pass->name; });
  CHECK(at[-1]->name == "group_nodes");
  CHECK_THROWS_WITH(registry.select({.disable_passes = {"group_nodes"}}), Contains("'group_nodes' cannot be disabled"));
}
