#include "run.hpp"

using namespace fxfarm;
using namespace fxfarm::testing;

namespace {

/// A graph of `%x` and `%n` in which `body` defines `%y`, and an opaque op reads `read`.
std::string reading(const std::string& read, const std::string& body = "") {
  return "graph(%x: float32[2, 3], %n: int64[2, 3]) {" + body + " %out: int8[] = mine.use.default(" + read +
         ") return %out }";
}

}  // namespace

TEST_CASE("dce removes what nobody reads") {
  check_rewrites({"dce"},
                 reading("%x", "%a: float32[2, 3] = aten.exp.default(%x) %b: float32[2, 3] = aten.neg.default(%a)"),
                 reading("%x"));
}

TEST_CASE("dce keeps effects, and nodes that give a symbol its value") {
  check_leaves("dce", reading("%x", "%a: float32[2] = aten.rand.default([2]) {effect=random}"));
  check_leaves(
      "dce",
      reading("%x", "fxfarm.cond(true) with graph() { print() {effect=ordered} return } with graph() { return }"));
  check_leaves("dce", "symbol {data_dependent=true}" + reading("s0", "%a: int64[s0, 2] = aten.nonzero.default(%x)"));
}

TEST_CASE("cse merges chains") {
  const std::string first = "%a: float32[2, 3] = aten.exp.default(%x) %b: float32[2, 3] = aten.mul.Tensor(%a, 2)";
  const std::string second = "%c: float32[2, 3] = aten.exp.default(%x) %d: float32[2, 3] = aten.mul.Tensor(%c, 2)";
  check_rewrites({"cse"}, reading("%b, %d", first + second), reading("%b, %b", first));
}

TEST_CASE("cse keeps apart what a program could tell apart") {
  const auto [first, second] = GENERATE(table<std::string, std::string>({
      {"aten.mul.Tensor(%x, 0.0)", "aten.mul.Tensor(%x, -0.0)"},
      {"aten.rand_like.default(%x) {effect=random}", "aten.rand_like.default(%x) {effect=random}"},
      {"mine.op.default(%x)", "mine.op.default(%x)"},
      {"aten.exp.default(%x)", R"(aten.exp.default(%x) {hints={fuse="false"}})"},
      {"aten.exp.default(%x)", "aten.exp.default(%x) {phase=backward}"},
  }));
  check_leaves("cse", reading("%a, %b", "%a: float32[2, 3] = " + first + " %b: float32[2, 3] = " + second));
}

TEST_CASE("cse does not make outputs share memory") {
  check_leaves("cse", R"(graph(%x: float32[4]) {
    %a: float32[4] = aten.exp.default(%x)
    %b: float32[4] = aten.exp.default(%x)
    %c: float32[2, 2] = aten.view.default(%b, [2, 2])
    return %a, %c })");
}

TEST_CASE("views that cancel are removed") {
  const std::string transposed = "%a: float32[3, 2]{1, 3} = aten.t.default(%x)";
  check_rewrites(
      {"simplify_views", "dce"},
      reading("%c", transposed + "%b: float32[2, 3] = aten.t.default(%a) %c: float32[2, 3] = aten.detach.default(%b)"),
      reading("%x"));
  check_leaves("simplify_views", reading("%a", transposed));
  check_leaves("simplify_views", reading("%a", "%a: float32[2, 3]@1 = aten.as_strided.default(%x, [2, 3], [3, 1], 1)"));
  check_leaves("simplify_views", "graph(%x: int8[2]) { %a: int8[2] = aten.detach.default(%x) return %a }");
}

TEST_CASE("identities are removed") {
  const auto [body, same] = GENERATE(table<std::string, std::string>({
      {"%y: float32[2, 3] = aten.mul.Tensor(%x, 1.0)", "%x"},
      {"%y: float32[2, 3] = aten.sub.Tensor(%x, 0, 1)", "%x"},
      {"%y: int64[2, 3] = aten.add.Tensor(%n, 0, 1)", "%n"},
      {"%y: float32[2, 3] = aten.clone.default(%x, None)", "%x"},
      {"%y: float32[2, 3] = aten.constant_pad_nd.default(%x, [0, 0], 0)", "%x"},
      {"%a: float32[2, 3] = aten.neg.default(%x) %y: float32[2, 3] = aten.neg.default(%a)", "%x"},
      {"%a: float32[0] = f() %y: float32[2, 3] = aten.cat.default([%a, %x], 0)", "%x"},
      {"%a: float64[2, 3] = aten._to_copy.default(%x, float64, None, None, None, false, None)"
       "%y: float32[2, 3] = aten._to_copy.default(%a, float32, None, None, None, false, None)",
       "%x"},
  }));
  check_rewrites({"simplify_algebra", "dce"}, reading("%y", body), reading(same));
}

TEST_CASE("near identities stay") {
  const std::string body = GENERATE(
      as<std::string>(), "%y: float32[2, 3] = aten.add.Tensor(%x, 0, 1)", "%y: float32[2, 3] = aten.mul.Tensor(%x, 0)",
      "%y: float32[2, 3] = aten.mul.Tensor(%n, 1.0)", R"(%y: float32[2, 3] = aten.div.Tensor_mode(%x, 1, "floor"))",
      "%y: float32[2, 3]{1, 2} = aten.clone.default(%x, None)",
      R"(%y: float32[2, 3] = aten.mul.Tensor(%x, 1) {hints={exact="true"}})",
      "%a: bfloat16[2, 3] = aten._to_copy.default(%x, bfloat16, None, None, None, false, None)"
      "%y: float32[2, 3] = aten._to_copy.default(%a, float32, None, None, None, false, None)");
  check_leaves("simplify_algebra", reading("%y", body));
}

TEST_CASE("an output that is a copy stays a copy") {
  check_leaves("simplify_algebra", R"(graph(%x: float32[4]) {
    %a: float32[4] = aten.mul.Tensor(%x, 1)
    %b: float32[2, 2] = aten.view.default(%a, [2, 2])
    return %b })");
}

TEST_CASE("uniform constants fold through views, in their own precision") {
  check_rewrites(
      {"fold_constants", "dce"}, reading("%c", R"(
    %a: float32[1] = aten.ones.default([1], None, None, None, None)
    %b: float32[5]{0} = aten.expand.default(%a, [5], false)
    %c: float32[5] = aten.add.Tensor(%b, 0.1, 1) {hints={tag="1"}})"),
      reading(
          "%c",
          R"(%c: float32[5] = aten.full.default([5], 1.100000023841858, float32, None, None, None) {hints={tag="1"}})"));
}

TEST_CASE("small constants fold element by element, and integers wrap") {
  check_rewrites({"fold_constants", "dce"}, reading("%b", R"(
    %a: int64[2] = fxfarm.constant(bytes("0300000000000000ffffffffffffff7f"))
    %b: int64[2] = aten.add.Tensor(%a, 1, 1))"),
                 reading("%b", R"(
    %a: int64[2] = fxfarm.constant(bytes("04000000000000000000000000000080"))
    %b: int64[2] = aten.clone.default(%a, None))"));
}

TEST_CASE("what is not fixed to the bit, or not known, is not folded") {
  const std::string use = GENERATE(as<std::string>(), "float32[] = aten.exp.default(%a)",
                                   "float32[] = aten.add.Tensor(%a, 1, 2)", "float32[2, 3] = aten.mul.Tensor(%a, %x)",
                                   "int64[] = aten._to_copy.default(%a, int64, None, None, None, false, None)");
  check_leaves("fold_constants",
               reading("%y", "%a: float32[] = aten.scalar_tensor.default(1e30, None, None, None, None) %y: " + use));
}

TEST_CASE("a foreach op becomes one op for each tensor") {
  const auto program = after({"unroll_foreach"}, R"(graph(%x: float32[4], %y: float32[2]) {
    %a: float32[4], %b: float32[2] = aten._foreach_mul.Scalar([%x, %y], 2)
    return %a, %b })");
  CHECK(program.graph.nodes.size() == 2);
  CHECK(count_of(program.graph, "aten.mul.Tensor") == 2);
}

TEST_CASE("attention reads repeated heads from their source") {
  const auto program = after({"group_heads", "dce"}, R"(graph(%q: float32[1, 4, 3, 8], %k: float32[1, 2, 1, 3, 8]) {
    %e: float32[1, 2, 2, 3, 8]{48, 24, 0, 8, 1} = aten.expand.default(%k, [1, 2, 2, 3, 8], false)
    %c: float32[1, 2, 2, 3, 8] = aten.clone.default(%e, None)
    %r: float32[1, 4, 3, 8] = aten.view.default(%c, [1, 4, 3, 8])
    %o: float32[1, 4, 3, 8], %l: float32[1, 4, 3] =
        aten._scaled_dot_product_flash_attention_for_cpu.default(%q, %r, %r, 0.0, false, None, None)
    return %o })");
  CHECK(count_of(program.graph, "aten.clone.default") == 0);
  CHECK(count_of(program.graph, "aten.select.int") > 0);
}
