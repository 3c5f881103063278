// The loops, indices and instructions that ops become. The Python tests compare their values with eager's.
#include <catch2/catch.hpp>

#include "fusion/compiled.hpp"
#include "ir/text.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::test {
namespace {

using ir::InstrKind;

TEST_CASE("loops follow the layout in memory, and merge where they can") {
  const Compiled last(R"(graph(%x: float32[2, 16, 5, 7]{560, 1, 112, 16}, %b: float32[16, 1, 1]) {
    %y: float32[2, 16, 5, 7]{560, 1, 112, 16} = aten.add.Tensor(%x, %b, 1)
    return %y })");
  CHECK(last.work() == Lines{"add 70 16"});
  CHECK(last.indices(InstrKind::load) == Lines{"16*i0 + i1", "i1"});
}

TEST_CASE("a reshape of a transposed copy splits a loop and needs no division") {
  const auto merged_heads = [](const std::string& n, const std::string& header) {
    return Compiled("graph(%x: float32[4, " + n + ", 8]) {\n" +                                               //
                        "%t: float32[" + n + ", 4, 8]{8, 8*" + n + ", 1} = aten.transpose.int(%x, 0, 1)\n" +  //
                        "%c: float32[" + n + ", 4, 8] = aten.clone.default(%t, None)\n" +                     //
                        "%v: float32[" + n + ", 32] = aten.view.default(%c, [" + n + ", 32])\n" +             //
                        "%y: float32[" + n + ", 32] = aten.neg.default(%v) return %y }",
                    header);
  };
  CHECK(merged_heads("5", "").indices(InstrKind::load) == Lines{"8*i0 + 40*i1 + i2"});
  CHECK(merged_heads("s0", symbols({5})).indices(InstrKind::load) == Lines{"8*s0*i1 + 8*i0 + i2"});
}

TEST_CASE("a concatenation is cut into a nest for each piece, with no masks") {
  const Compiled rotated(R"(graph(%x: float32[4, 16]) {
    %n: float32[4, 16] = aten.neg.default(%x)
    %low: float32[4, 8]{16, 1} = aten.slice.Tensor(%x, 1, 0, 8, 1)
    %high: float32[4, 8]{16, 1}@8 = aten.slice.Tensor(%n, 1, 8, 16, 1)
    %cat: float32[4, 16] = aten.cat.default([%high, %low], -1)
    %y: float32[4, 16] = aten.exp.default(%cat)
    return %y })");
  CHECK(rotated.work() == Lines{"neg_cat_exp 4 8 | 4 8"});
  CHECK(rotated.indices(InstrKind::load) == Lines{"16*i0 + i1 + 8", "16*i0 + i1"});
  CHECK(rotated.indices(InstrKind::store) == Lines{"16*i0 + i1", "16*i0 + i1 + 8"});

  const Compiled grown(R"(graph(%cache: float32[3, s0, 8], %none: float32[0], %new: float32[3, 1, 8]) {
    %y: float32[3, s0 + 1, 8] = aten.cat.default([%none, %cache, %new], 1)
    return %y })",
                       symbols({9}));
  CHECK(grown.work() == Lines{"cat 3 8*s0 | 3 8"});
}

TEST_CASE("padding masks its load") {
  CHECK(Compiled(R"(graph(%x: float32[6]) {
    %y: float32[9] = aten.constant_pad_nd.default(%x, [1, 2], 0)
    return %y })")
            .indices(InstrKind::load) == Lines{"i0 + -1 masked"});
}

TEST_CASE("an index is checked, even if the element does not depend on it") {
  const Compiled picked(R"(graph(%table: float32[1, 8], %ids: int32[5]) {
    %y: float32[5, 8] = aten.embedding.default(%table, %ids, -1, false, false)
    return %y })");
  CHECK(picked.indices(InstrKind::check) == Lines{"1"});
  CHECK(picked.indices(InstrKind::load) == Lines{"i0", "i1"});
}

TEST_CASE("argmax counts positions in logical order, whatever the layout") {
  const Compiled flat(R"(graph(%x: float32[3, 5]{1, 3}) {
    %y: int64[] = aten.argmax.default(%x, None, false)
    return %y })");
  CHECK(flat.indices(InstrKind::load) == Lines{"3*i0 + i1"});
  CHECK(flat.indices(InstrKind::reduce) == Lines{"i0 + 5*i1"});
}

TEST_CASE("a half type is multiplied by a number in float32, but added to it in its own type") {
  const auto number_type = [](const std::string& call) {
    const Compiled compiled("graph(%x: bfloat16[8]) { %y: bfloat16[8] = " + call + " return %y }");
    const auto& body = compiled.kernel().nests[0].body;
    return std::ranges::find(body, InstrKind::value, &ir::Instr::kind)->dtype;
  };
  CHECK(number_type("aten.mul.Tensor(%x, 0.1)") == ir::DType::float32);
  CHECK(number_type("aten.add.Tensor(%x, 0.1, 1)") == ir::DType::bfloat16);
}

TEST_CASE("what a kernel could not do just as eager does is left to ATen") {
  const auto [inputs, node] = GENERATE(table<std::string, std::string>({
      {"%x: complex64[4]", "complex64[4] = aten.neg.default(%x)"},
      {"%x: float32[4] exotic", "float32[4] = aten.neg.default(%x)"},
      {"%x: float32[0]", "float32[0] = aten.neg.default(%x)"},
      {"%x: bool[4]", "bool[4] = aten.abs.default(%x)"},
      {"%x: uint8[4]", "uint8[4] = aten.add.Tensor(%x, %x, 300)"},
      {"%x: int64[4]", "bool[4] = aten.lt.Scalar(%x, 16777217.0)"},
      {"%x: float32[4], %m: bool[4]", "float32[2] = aten.index.Tensor(%x, [%m])"},
      {"%x: float32[4]", "float32[4] = aten._to_copy.default(%x, None, None, !device(\"meta\"), None, false, None)"},
      {"%x: float32[4]{2}", "float32[4]{2} = aten.copy.default(%x, %x, false)"},
      {"", "float16[4] = aten.full.default([4], 1e10, float16, None, None, None)"},
  }));
  CAPTURE(node);
  const Compiled compiled("graph(" + inputs + ") { %y: " + node + " return %y }");
  CHECK(compiled.planned.kernels.empty());
  CHECK(compiled.steps(ir::StepKind::call).size() == 1);
}

TEST_CASE("equal work on other tensors, slices and symbols is one kernel") {
  const Compiled layers(R"(graph(%x: float32[3, 8], %p: float32[s0], %q: float32[s1]) {
    %r0: float32[8], %r1: float32[8]@8, %r2: float32[8]@16 = aten.unbind.int(%x, 0)
    %a: float32[8] = aten.exp.default(%r0) {source="model.py:3"}
    %b: float32[8] = aten.exp.default(%r2) {source="model.py:2"}
    %c: float32[s0] = aten.exp.default(%p)
    %d: float32[s1] = aten.exp.default(%q)
    return %a, %b, %c, %d })",
                        symbols({5, 7}));
  CHECK(layers.work() == Lines{"exp 8", "exp 8", "exp s0", "exp s0"});
  CHECK(layers.planned.kernels.size() == 2);
  CHECK(layers.fused.graph.nodes[0].regions[0].types.size() == 3);
  CHECK(layers.planned.sources[0] == Lines{"model.py:2", "model.py:3"});
  CHECK(layers.steps(ir::StepKind::kernel)[3].scalars == std::vector{ir::Expr::symbol(1)});
}

TEST_CASE("flat loops that differ only in length share a kernel") {
  const Compiled step(R"(graph(%x: float32[3, 8], %y: float32[100], %rate: float32[]) {
    %a: float32[3, 8] = aten.mul.Tensor(%x, %rate)
    %b: float32[100] = aten.mul.Tensor(%y, %rate)
    %c: float32[3, 8] = aten.exp.default(%x) {hints={fuse="false"}}
    return %a, %b, %c })");
  CHECK(step.work() == Lines{"mul 4*s0", "mul 4*s0", "exp 24"});
  CHECK(step.planned.kernels.size() == 2);
  CHECK(step.steps(ir::StepKind::kernel)[1].scalars == std::vector<ir::Expr>{25});
}

TEST_CASE("nests that differ only in sizes share a kernel, which is tuned for the largest") {
  const Compiled sums(R"(graph(%x: float32[100, 32], %y: float32[500, 96], %z: float32[100, 33], %w: float32[20, 96]) {
    %a: float32[32] = aten.sum.dim_IntList(%x, [0], false, None)
    %b: float32[96] = aten.sum.dim_IntList(%y, [0], false, None)
    %c: float32[33] = aten.sum.dim_IntList(%z, [0], false, None)
    %d: float32[96] = aten.sum.dim_IntList(%w, [0], false, None)
    return %a, %b, %c, %d })");
  CHECK(sums.work() == Lines{"sum 32*s0 r4*s1", "sum 32*s0 r4*s1", "sum 33 r100", "sum 96 r20"});
  CHECK(sums.indices(ir::InstrKind::load) == Lines{"32*s0*i1 + i0"});
  CHECK(sums.kernel().known_scalars[0] == ir::KnownScalar{.number = 0, .range = {1, 3}, .typical = 3});
  CHECK(sums.steps(ir::StepKind::kernel)[0].scalars[1] == 25);
}

TEST_CASE("a sum of a few long rows keeps a kernel of its own, which threads can share") {
  CHECK(Compiled(R"(graph(%x: float32[3000, 3001], %y: float32[2, 400001]) {
    %a: float32[3000] = aten.sum.dim_IntList(%x, [1], false, None)
    %b: float32[2] = aten.sum.dim_IntList(%y, [1], false, None)
    return %a, %b })")
            .work() == Lines{"sum 3000 r3001", "sum 2 r400001"});
}

TEST_CASE("a copy into a slice needs no tensor with gaps") {
  CHECK(Compiled(R"(graph(%x: float32[4, 8], %new: float32[4, 2]) {
    %part: float32[4, 2]{8, 1} = aten.slice.Tensor(%x, 1, 0, 2, 1)
    %copy: float32[4, 2]{8, 1} = aten.copy.default(%part, %new, false)
    %y: float32[4, 8] = aten.slice_scatter.default(%x, %copy, 1, 0, 2, 1)
    return %y })")
            .work() == Lines{"copy_slice_scatter 4 2 | 4 6"});
}

TEST_CASE("sizes are compared and divided as polynomials") {
  const kernels::Sizes sizes({{.range = {.lower = 2}}, {.range = {.lower = 2}}});
  CHECK(sizes.at_most(ir::parse_expr("s0 + s1"), ir::parse_expr("s0*s1")));
  CHECK_FALSE(sizes.at_most(ir::parse_expr("s0 + s1 + 1"), ir::parse_expr("s0*s1")));
  CHECK_FALSE(sizes.at_most(ir::parse_expr("s0"), ir::parse_expr("s1")));
  CHECK(kernels::divide(ir::parse_expr("4*s0*s1 + 4*s1"), ir::parse_expr("s0 + 1")) == ir::parse_expr("4*s1"));
  CHECK_FALSE(kernels::divide(ir::parse_expr("4*s0 + 3"), ir::parse_expr("s0 + 1")));
}

}  // namespace
}  // namespace fxfarm::test
