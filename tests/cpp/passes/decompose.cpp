// The shape of decompositions. Their values are compared with eager's in tests/passes.
#include "ir/ops.hpp"
#include "run.hpp"

using namespace fxfarm;
using namespace fxfarm::testing;

TEST_CASE("a half type is computed in float32 and rounded once, into the old layout") {
  check_rewrites({"decompose"},
                 "graph(%x: bfloat16[2, 3]{1, 2}) { %y: bfloat16[2, 3] = aten.silu.default(%x) return %y }",
                 R"(graph(%x: bfloat16[2, 3]{1, 2}) {
    %wide: float32[2, 3]{1, 2} = aten._to_copy.default(%x, float32, None, None, None, false, None)
    %s: float32[2, 3]{1, 2} = aten.sigmoid.default(%wide)
    %p: float32[2, 3]{1, 2} = aten.mul.Tensor(%wide, %s)
    %y: bfloat16[2, 3] = aten._to_copy.default(%p, bfloat16, None, None, None, false, None)
    return %y })");
}

TEST_CASE("every node of a decomposition inherits the origin") {
  const ir::Graph graph = after({"decompose"}, R"(symbol {sample=5}
    graph(%x: float32[s0, 8], %w: float32[8]) {
      %y: float32[s0, 8], %m: float32[s0, 1], %r: float32[s0, 1] =
          aten.native_layer_norm.default(%x, [8], %w, None, 1e-5) {source="m.py:3", hints={tag="7"}}
      return %y, %m, %r })")
                              .graph;
  CHECK(count_of(graph, "aten.sum.dim_IntList") == 2);
  for (const ir::Node& node : graph.nodes) {
    CHECK(node.origin == ir::Origin{.source = "m.py:3", .hints = {{"tag", "7"}}});
    CHECK(ir::kind_of(node) != ir::OpKind::compound);
  }
}

TEST_CASE("a decomposition that gives its operand still gives a copy") {
  check_rewrites({"decompose"}, "graph(%x: int8[2]) { %y: int8[2] = aten.pow.Tensor_Scalar(%x, 1) return %y }",
                 "graph(%x: int8[2]) { %y: int8[2] = aten.clone.default(%x, None) return %y }");
}

TEST_CASE("odd cases are left to ATen") {
  const std::string node =
      GENERATE(as<std::string>(), R"(float16[2] = aten.relu.default(%x) {hints={exact="true"}})",
               "float16[2] = aten.pow.Tensor_Scalar(%x, 1.7)", "float16[2] = aten.masked_fill.Scalar(%x, %mask, -1e9)",
               "complex64[2] = aten.reciprocal.default(%complex)", "float32[] = aten.mean.default(%empty, None)");
  check_leaves("decompose", "graph(%x: float16[2], %mask: bool[2], %complex: complex64[2], %empty: float32[0]) { %y: " +
                                node + " return %y }");
}
