// Where tensors lie, and when they are let go.
#include <catch2/catch.hpp>

#include "fusion/compiled.hpp"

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

}  // namespace
}  // namespace fxfarm::test
