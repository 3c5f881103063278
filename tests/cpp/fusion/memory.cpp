// Where tensors lie, and when they are let go.
#include <catch2/catch.hpp>

#include "fusion/compiled.hpp"
#include "ir/plan/owners.hpp"

namespace fxfarm::test {
namespace {

using ir::StepKind;

/// Three temporaries in a row, kept apart by ops that are left to ATen, and then the output.
std::string chain(const std::string& size, const std::string& call) {
  const std::string type = ": float32[" + size + "] = ";
  std::string text = "graph(%c0: float32[" + size + "]) {\n";
  for (const char k : {'0', '1', '2'}) {
    text += std::string("%t") + k + type + "aten.exp.default(%c" + k + ")\n";
    text += std::string("%c") + static_cast<char>(k + 1) + type + call + "(%t" + k + ") {hints={exact=\"true\"}}\n";
  }
  return text + "%y" + type + "aten.exp.default(%c3) return %y }";
}

TEST_CASE("temporaries whose lives do not overlap share memory, and the output has its own") {
  const bool symbolic = GENERATE(false, true);
  const Compiled compiled(chain(symbolic ? "s0" : "100", "aten.neg.default"), symbols({100}));
  CHECK(compiled.plan().blocks == std::vector{symbolic ? ir::Expr::symbol(0) * 4 : ir::Expr(448)});
  const auto allocations = compiled.steps(StepKind::allocate);
  REQUIRE(allocations.size() == 4);
  for (int k = 0; k < 3; ++k) CHECK(allocations[k].block == 0);
  CHECK_FALSE(allocations[3].block);
}

TEST_CASE("a tensor that an unknown op might keep is not in the arena") {
  CHECK(Compiled(chain("100", "user.keep.default")).plan().blocks.empty());
}

TEST_CASE("a tensor keeps its memory while a view of it is needed") {
  const Compiled compiled(R"(graph(%x: float32[4, 4]) {
    %a: float32[4, 4] = aten.exp.default(%x) {hints={fuse="false"}}
    %t: float32[4, 4]{1, 4} = aten.t.default(%a)
    %p: float32[4, 4] = aten.neg.default(%t) {hints={exact="true"}}
    %b: float32[4, 4] = aten.sin.default(%p)
    %y: float32[4, 4] = aten.mul.Tensor(%t, %b) {hints={exact="true"}}
    %o: float32[4, 4] = aten.cos.default(%y)
    %v: float32[16] = aten.view.default(%o, [16])
    return %v })");
  const auto allocations = compiled.steps(StepKind::allocate);
  REQUIRE(allocations.size() == 3);
  CHECK(allocations[0].offset == 0);
  CHECK(allocations[1].offset == 64);
  CHECK_FALSE(allocations[2].block);
  CHECK(compiled.steps(StepKind::call)[1].release == std::vector<ir::ValueId>{1, 2, 4});
}

TEST_CASE("neighbouring gaps join to hold a larger tensor") {
  const Compiled compiled(R"(graph(%x: float32[16]) {
    %a: float32[16] = aten.exp.default(%x)
    %b: float32[16] = aten.sin.default(%x)
    %c: float32[32] = aten.cat.default([%a, %b], 0) {hints={exact="true"}}
    %d: float32[32] = aten.cos.default(%c)
    %y: float32[32] = aten.neg.default(%d) {hints={exact="true"}}
    return %y })");
  CHECK(compiled.plan().blocks == std::vector<ir::Expr>{128});
}

/// Whether the new value of %x, which `body` defines as %y, is computed in %x.
bool updates_in_place(const std::string& body, const std::string& further_outputs = "") {
  const Compiled compiled("graph(%x: float32[4, 4], %at: int64[1]) {" + body + " return %y" + further_outputs + " }",
                          "convention {mutations=[{input=0}]}");
  const std::vector<ir::ValueId> owners = ir::memory_owners(compiled.plan());
  for (const ir::Step& step : compiled.plan().steps) {
    if (step.kind == StepKind::call && step.view && owners[step.args[0].value()] == 0) return true;
    for (std::size_t k = 0; step.kind == StepKind::kernel && k < step.operands.size(); ++k) {
      if (owners[step.operands[k]] == 0 && compiled.planned.kernels[step.kernel].buffers[k].written) return true;
    }
  }
  return false;
}

TEST_CASE("a mutated input is updated in place, unless something still needs its old value") {
  const std::string update = "%y: float32[4, 4] = aten.exp.default(%x)\n";
  CHECK(updates_in_place(update));
  CHECK_FALSE(updates_in_place(update, ", %x"));
  CHECK_FALSE(updates_in_place(update, ", %y"));
  CHECK_FALSE(updates_in_place(update + "%z: float32[4, 4] = aten.cumsum.default(%x, 0, None)", ", %z"));
  CHECK_FALSE(
      updates_in_place("%t: float32[4, 4]{1, 4} = aten.t.default(%x) %y: float32[4, 4] = aten.exp.default(%t)"));
}

TEST_CASE("an input that was updated in place is its own new value") {
  const Compiled compiled("graph(%x: float32[4]) { %y: float32[4] = aten.exp.default(%x) return %y }",
                          "convention {mutations=[{input=0}]}");
  CHECK(compiled.plan().steps.size() == 1);
  CHECK(ir::values_in(compiled.plan().outputs) == compiled.plan().inputs);
}

TEST_CASE("a scatter into a mutated input runs in place, unless it also reads all of it") {
  const std::string scatter = "%y: float32[4, 4] = aten.index_copy.default(%x, 0, %at, %row)";
  CHECK(updates_in_place("%row: float32[1, 4] = user.op.default(%at) " + scatter));
  CHECK(updates_in_place("%row: float32[1, 4] = aten.slice.Tensor(%x, 0, 0, 1, 1) " + scatter));
  CHECK_FALSE(
      updates_in_place("%all: int64[4] = user.op.default(%at) "
                       "%y: float32[4, 4] = aten.index_copy.default(%x, 0, %all, %x)"));
}

TEST_CASE("writing a slice of a mutated input touches only that slice") {
  CHECK(Compiled(R"(graph(%cache: float32[64, 8], %new: float32[2, 8]) {
    %y: float32[64, 8] = aten.slice_scatter.default(%cache, %new, 0, 10, 12, 1)
    return %y })",
                 "convention {mutations=[{input=0}]}")
            .work() == Lines{"piece 16"});
}

}  // namespace
}  // namespace fxfarm::test
