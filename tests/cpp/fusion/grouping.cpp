// Which ops share a kernel, and which must not.
#include <catch2/catch.hpp>

#include "fusion/compiled.hpp"

namespace fxfarm::test {
namespace {

using ir::InstrKind;

/// Softmax of a matrix along `dim`, whose reduced form has the sizes `kept`.
std::string softmax(const std::string& sizes, const std::string& dim, const std::string& kept) {
  const std::string full = ": float32[" + sizes + "]";
  const std::string reduced = ": float32[" + kept + "]";
  return "graph(%x" + full + ") {\n" +                                                      //
         "%max" + reduced + " = aten.amax.default(%x, [" + dim + "], true)\n" +             //
         "%low" + full + " = aten.sub.Tensor(%x, %max, 1)\n" +                              //
         "%exp" + full + " = aten.exp.default(%low)\n" +                                    //
         "%sum" + reduced + " = aten.sum.dim_IntList(%exp, [" + dim + "], true, None)\n" +  //
         "%y" + full + " = aten.div.Tensor(%exp, %sum)\n return %y }";
}

TEST_CASE("a chain of pointwise ops is one flat loop, and so is a lone op") {
  CHECK(Compiled(R"(graph(%x: float32[4, 8], %y: float32[4, 8]) {
    %a: float32[4, 8] = aten.add.Tensor(%x, %y, 1)
    %b: float32[4, 8] = aten.tanh.default(%a)
    return %b })")
            .work() == Lines{"add_tanh 32"});
  CHECK(Compiled("graph(%x: int8[]) { %y: int8[] = aten.neg.default(%x) return %y }").work() == Lines{"neg"});
}

TEST_CASE("softmax is one kernel that stores only its result") {
  const Compiled rows(softmax("64, 2048", "1", "64, 1"));
  CHECK(rows.work() == Lines{"amax_sub_exp_sum_div 64 r2048"});
  CHECK(rows.indices(InstrKind::store).size() == 1);
  CHECK(rows.count(ir::Prim::exp) == 1);
  CHECK(Compiled(softmax("16, 8192", "0", "1, 8192")).work() == Lines{"amax_sub_exp_sum_div 8192 r16"});
  CHECK(Compiled(softmax("s0, s1", "1", "s0, 1"), symbols({8, 100})).work() == Lines{"amax_sub_exp_sum_div s0 rs1"});
}

TEST_CASE("a large reduction with few rows is not swept twice in one nest, which threads could not share") {
  CHECK(Compiled(softmax("1, 1000000", "1", "1, 1")).work() ==
        Lines{"amax r1000000", "sub_exp_sum r1000000", "div 1000000"});
}

TEST_CASE("a norm fuses across the views that group its channels") {
  const Compiled norm(R"(graph(%x: float32[2, 32, 5, 5], %w: float32[32, 1, 1]) {
    %g: float32[2, 8, 100] = aten.view.default(%x, [2, 8, 100])
    %s: float32[2, 8, 1] = aten.sum.dim_IntList(%g, [2], true, None)
    %c: float32[2, 8, 100] = aten.sub.Tensor(%g, %s, 1)
    %v: float32[2, 32, 5, 5] = aten.view.default(%c, [2, 32, 5, 5])
    %y: float32[2, 32, 5, 5] = aten.mul.Tensor(%v, %w)
    return %y })");
  CHECK(norm.work() == Lines{"sum_sub_mul 2 8 r4 r25"});
  CHECK(norm.indices(InstrKind::load) == Lines{"800*i0 + 100*i1 + 25*i2 + i3", "4*i1 + i2"});
}

TEST_CASE("siblings that walk an input in step share a kernel, unless they reduce different dimensions") {
  const Compiled sums(R"(graph(%x: float32[8, 8]) {
    %rows: float32[8] = aten.sum.dim_IntList(%x, [1], false, None)
    %columns: float32[8] = aten.amin.default(%x, [0], false)
    %top: float32[8] = aten.amax.default(%x, [1], false)
    return %rows, %columns, %top })");
  CHECK(sums.work() == Lines{"sum_amax 8 r8", "amin 8 r8"});
  CHECK(sums.indices(InstrKind::load).size() == 1);
}

TEST_CASE("a reader of other elements than the one just computed gets a kernel of its own") {
  CHECK(Compiled(R"(graph(%x: float32[8, 8]) {
    %e: float32[8, 8] = aten.exp.default(%x)
    %t: float32[8, 8]{1, 8} = aten.t.default(%e)
    %y: float32[8, 8] = aten.add.Tensor(%e, %t, 1)
    return %e, %y })")
            .work() == Lines{"exp 64", "add 8 8"});
  CHECK(Compiled(R"(graph(%x: float32[512, 512]) {
    %s: float32[512] = aten.sum.dim_IntList(%x, [1], false, None)
    %y: float32[512, 512] = aten.div.Tensor(%x, %s)
    return %y })")
            .work() == Lines{"sum 512 r512", "div 512 512"});
}

TEST_CASE("nothing fuses around a call that stands between") {
  CHECK(Compiled(R"(graph(%x: float32[8]) {
    %a: float32[8] = aten.exp.default(%x)
    %b: float32[8] = user.op.default(%a)
    %c: float32[8] = aten.add.Tensor(%a, %b, 1)
    return %c })")
            .work() == Lines{"exp 8", "user.op.default", "add 8"});
}

TEST_CASE("a kernel moves below a call that its later part needs") {
  CHECK(Compiled(R"(graph(%x: float32[8]) {
    %a: float32[8] = aten.exp.default(%x)
    %b: float32[8] = user.op.default(%x)
    %c: float32[8] = aten.add.Tensor(%a, %b, 1)
    return %a, %c })")
            .work() == Lines{"user.op.default", "exp_add 8"});
}

TEST_CASE("under a broadcast, a cheap producer is recomputed and a costly one is not") {
  const auto scaled_by = [](const std::string& op) {
    return Compiled("graph(%x: float32[64, 8], %w: float32[8]) { %s: float32[8] = aten." + op + R"(.default(%w)
      %y: float32[64, 8] = aten.mul.Tensor(%x, %s)
      return %y })")
        .work();
  };
  CHECK(scaled_by("neg") == Lines{"neg_mul 64 8"});
  CHECK(scaled_by("exp") == Lines{"exp 8", "mul 64 8"});
}

TEST_CASE("a cheap producer is repeated in each kernel that reads it") {
  CHECK(Compiled(R"(graph(%x: bfloat16[8]) {
    %f: float32[8] = aten._to_copy.default(%x, float32, None, None, None, false, None)
    %a: float32[8] = aten.exp.default(%f)
    %b: float32[8] = user.op.default(%a)
    %c: float32[8] = aten.mul.Tensor(%f, %b)
    return %c })")
            .work() == Lines{"to_copy_exp 8", "user.op.default", "to_copy_mul 8"});
}

TEST_CASE("a tensor that only lends its shape is not computed") {
  CHECK(Compiled(R"(graph(%x: float32[8]) {
    %e: float32[8] = aten.exp.default(%x)
    %ones: float32[8] = aten.ones_like.default(%e, None, None, None, None, None)
    return %ones })")
            .work() == Lines{"ones_like 8"});
}

TEST_CASE("a kernel stays below the call that binds its symbol") {
  CHECK(Compiled(R"(graph(%x: float32[8], %n: int64[]) {
    %a: float32[8] = aten.exp.default(%x)
    %u: float32[8] = user.op.default(%a)
    %k: int64(s0) = aten._local_scalar_dense.default(%n)
    %b: float32[8] = aten.mul.Tensor(%a, s0)
    return %u, %b })",
                 "symbol {data_dependent=true}")
            .work() == Lines{"exp 8", "user.op.default", "aten._local_scalar_dense.default", "mul 8"});
}

TEST_CASE("a very long chain is cut into kernels of bounded size, which repeat") {
  constexpr int length = 20000;
  std::string text = "graph(%v0: float32[64]) {\n";
  for (int k = 1; k <= length; ++k) {
    text += "%v" + std::to_string(k) + ": float32[64] = aten.sin.default(%v" + std::to_string(k - 1) + ")\n";
  }
  const Compiled chain(text + "return %v" + std::to_string(length) + " }");
  int sines = 0;
  for (int k = 0; k < std::ssize(chain.work()); ++k) {
    REQUIRE(chain.count(ir::Prim::sin, k) <= 256);
    sines += chain.count(ir::Prim::sin, k);
  }
  CHECK(sines == length);
  CHECK(chain.planned.kernels.size() <= 2);
}

TEST_CASE("a group that a pass left as more than one nest is still planned") {
  CHECK(Compiled(R"(graph(%x: float32[8]) {
    %y: float32[8] = fxfarm.fused(%x) with graph(%a: float32[8]) {
      %b: float32[8] = aten.exp.default(%a)
      %c: float32[8] = user.op.default(%b)
      %d: float32[8] = aten.neg.default(%c)
      return %d }
    return %y })")
            .work() == Lines{"exp 8", "user.op.default", "neg 8"});
}

/// exp, sin and cos in a row, with these hints.
Compiled hinted(const std::string& first, const std::string& second, const std::string& third) {
  return Compiled("graph(%x: float32[8]) { %a: float32[8] = aten.exp.default(%x) {hints={" + first + "}}\n" +
                  "%b: float32[8] = aten.sin.default(%a) {hints={" + second + "}}\n" +
                  "%c: float32[8] = aten.cos.default(%b) {hints={" + third + "}}\n return %c }");
}

using Counts = std::map<std::string, std::int32_t>;

TEST_CASE("fuse=false gives an op a kernel to itself") {
  const Compiled alone = hinted("", R"(fuse="false")", "");
  CHECK(alone.work() == Lines{"exp 8", "sin 8", "cos 8"});
  CHECK(alone.planned.artifact.honoured_hints == Counts{{"fuse=false", 1}});
}

TEST_CASE("exact=true leaves an op to ATen") {
  const Compiled exact = hinted("", "", R"(exact="true")");
  CHECK(exact.work() == Lines{"exp_sin 8", "aten.cos.default"});
  CHECK(exact.planned.artifact.honoured_hints == Counts{{"exact=true", 1}});
}

TEST_CASE("ops with parallel=false fuse only with each other, and keep to one thread") {
  const Compiled serial = hinted(R"(parallel="false")", R"(parallel="false")", R"(parallel="true")");
  CHECK(serial.work() == Lines{"exp_sin 8", "cos 8"});
  CHECK_FALSE(serial.kernel(0).parallel);
  CHECK(serial.kernel(1).parallel);
  CHECK(serial.planned.artifact.honoured_hints == Counts{{"parallel=false", 2}});
}

TEST_CASE("other hints do not keep ops apart: each keeps its own, and the group has those that all share") {
  const Compiled mixed = hinted(R"(team="1", part="1")", R"(team="1", part="2")", R"(team="1")");
  CHECK(mixed.work() == Lines{"exp_sin_cos 8"});
  const ir::Node& group = mixed.fused.graph.nodes.at(0);
  CHECK(group.origin.hints == ir::Hints{{"team", "1"}});
  CHECK(group.regions[0].nodes[1].origin.hints == ir::Hints{{"part", "2"}, {"team", "1"}});
  CHECK(mixed.planned.artifact.honoured_hints.empty());
}

}  // namespace
}  // namespace fxfarm::test
