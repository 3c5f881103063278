// Fusion and planning, text in and text out.
#include "ir/text.hpp"

#include <catch2/catch.hpp>

#include "ir/text/plan.hpp"
#include "passes/pipeline/run.hpp"

using namespace fxfarm;

namespace {

passes::Outcome outcome_of(const std::vector<std::string>& names, const std::string& text,
                           ir::Target target = ir::default_target) {
  ir::Program program = ir::parse_program("fxfarm.ir 1 partitioned\n" + text);
  return passes::run_named(names, program, passes::Registry(), {.target = target});
}

std::string plan_of(const std::vector<std::string>& names, const std::string& text) {
  const kernels::Planned planned = outcome_of(names, text).planned.value();
  return '\n' + ir::to_text(planned.artifact, planned.kernels);
}

}  // namespace

TEST_CASE("a reduction takes in what feeds it, and a product that no pass has selected stays a call") {
  CHECK(plan_of({"group_nodes", "place_writes"}, R"(graph(%x: float32[64, 32], %w: float32[32, 48]) {
    %p: float32[64, 48] = aten.mm.default(%x, %w)
    %e: float32[64, 48] = aten.exp.default(%p)
    %s: float32[64] = aten.sum.dim_IntList(%e, [1], false, None)
    return %s })") == R"(
plan(%0: float32[64, 32], %1: float32[32, 48]) {
  %2: float32[64, 48] = aten.mm.default(%0, %1) release %0, %1
  %3: float32[64] = allocate()
  kernel0(%2, %3) release %2
  return %3
}
kernel0 exp_sum(b0: float32[3072], out b1: float32[64]) {
  nest(i0 < 64, reduce i1 < 48) {
    v0: float32 = b0[48*i0 + i1]
    v1: float32 = exp(v0)
    v2: float32 = sum(v1)
    b1[i0] = v2
  }
}
)");
}

TEST_CASE("an input is updated where it lies only by the pass for that") {
  const std::string step = R"(convention {mutations=[{}]}
    graph(%x: float32[8]) { %y: float32[8] = aten.neg.default(%x) return %y })";
  CHECK_THAT(plan_of({"group_nodes", "place_writes"}, step), Catch::Contains("%1: float32[8] = allocate()"));
  CHECK_THAT(plan_of({"fusion"}, step),
             Catch::Contains("kernel0 neg(out b0: float32[8]) {") && !Catch::Contains("allocate"));
}

TEST_CASE("a product that is left to ATen says why") {
  const auto declined = [](const std::string& dtype, ir::Target target) {
    const std::string type = dtype + "[256, 256]";
    const std::string text = "graph(%x: " + type + ") { %y: " + type + " = aten.mm.default(%x, %x) return %y }";
    const auto reasons = outcome_of({"select_products"}, text, target).runs.at(0).declined;
    return reasons.empty() ? "" : reasons.begin()->first;
  };
  CHECK(declined("float32", ir::Target::x86_64_v3).empty());
  CHECK(declined("float64", ir::Target::x86_64_v3) == "aten.mm.default: it is not in float32 or a half type");
  CHECK(declined("bfloat16", ir::Target::aarch64).empty());
  CHECK(declined("float32", ir::Target::x86_64_v2) ==
        "aten.mm.default: ATen's large products are quicker on this target");
}
