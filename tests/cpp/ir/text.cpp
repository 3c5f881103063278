#include "ir/text.hpp"

#include <catch2/catch.hpp>

#include "ir/verify.hpp"

using namespace fxfarm::ir;
using Catch::Contains;

namespace {

const std::string every_feature = R"(fxfarm.ir 1 dynamo
symbol {sample=8, range={lower=2}}
symbol {data_dependent=true}
guard eq(mod(s0, 2), 0)
convention {needs_autograd=true, mutations=[{input=1}], outputs=[{alias=view_of_input, layout=float32[2]@1}], grad_mode_after=false}
graph(%0: float32[s0, 4]{1, s0}@3, %1: int64(s0), %2: complex64[] exotic, %3: object) {
  %4: bool[2*s0 + 1], %5: none = method.f(%0, [1, -0.0, 1.0, true, None], dim=-1, "odd key"=bfloat16) {source="a \"b\"\\\x0a.py:1", hints={"a b"="[1]", fuse="false"}, phase=backward, effect=random, mutates=[0]}
  "my op"(!slice(None, s0, 2), bytes("00ff"), inf, -inf, nan, nan(-1), 1e-300, -9223372036854775808, "ü") {view=true}
  %6: float64(f1) = higher_order.g(!region(0), mul(f1, 0.5)) with graph(%0: int8[0]) {
    return %0, 3
  } with graph() {
    return
  }
  return %4, None, s0
}
)";

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

void verify_body(const std::string& body) {
  verify(parse_program("fxfarm.ir 1 joint graph(%x: float32[2, 3], %y: float32[4]) {" + body + " return }"));
}

}  // namespace

TEST_CASE("the text form round-trips") {
  const Program program = parse_program(every_feature);
  CHECK(to_text(program) == every_feature);
  CHECK(program.graph.nodes[0].origin.flag("fuse") == false);
  CHECK(program.graph.nodes[0].origin.source == "a \"b\"\\\n.py:1");
  CHECK_NOTHROW(verify(program));
}

TEST_CASE("a file reads the same however it was saved") {
  const Program clean = parse_program(every_feature);
  CHECK(parse_program("\xEF\xBB\xBF" + replaced(every_feature, "\n", " \r\n\r\n")) == clean);
  CHECK(parse_program(replaced(every_feature, "\n", " # a comment\r")) == clean);
  CHECK(parse_program(replaced(every_feature, "  ", "\t\xC2\xA0")) == clean);
}

TEST_CASE("numbers of different kinds are different arguments") {
  CHECK(Arg(1) != Arg(1.0));
  CHECK(Arg(1) != Arg(true));
  CHECK(Arg(0.0) != Arg(-0.0));
  CHECK(Arg(std::nan("")) == Arg(std::nan("")));
}

TEST_CASE("a mistake in the text gets its place and cause") {
  const auto parse = [](const std::string& text) { return parse_program(text, "f.ir"); };
  const std::string start = "fxfarm.ir 1 joint\r\ngraph(%x: float32[2]) {\r\n";
  CHECK_THROWS_WITH(parse(start + "  return %z\n}"), "f.ir:3:12: %z is not defined");
  CHECK_THROWS_WITH(parse(start + "  %x: int8[] = f()\n return }"), Contains("%x is defined twice"));
  CHECK_THROWS_WITH(parse(start + "  %y: float33[] = f()"), Contains("f.ir:3:7") && Contains("'float33'"));
  CHECK_THROWS_WITH(parse(start + "  f() {colour=1}"), Contains("unknown attribute 'colour'"));
  CHECK_THROWS_WITH(parse(start + "}"), Contains("expected a node or 'return'"));
  CHECK_THROWS_WITH(parse(start + "f(" + std::string(100000, '[')), Contains("nested too deeply"));
  CHECK_THROWS_WITH(parse("fxfarm.ir 2 joint"), Contains("version 2"));
  CHECK_THROWS_WITH(parse(""), Contains("expected the header"));
  for (std::size_t size = 0; size + 1 < every_feature.size(); ++size)
    CHECK_THROWS(parse(every_feature.substr(0, size)));
}

TEST_CASE("the verifier accepts unknown ops and rejects ill-typed ones") {
  CHECK_NOTHROW(verify_body("%z: int8[7] = mine.op.default(%x, %y)"));
  CHECK_THROWS_WITH(verify_body(R"(%z: float32[2, 3] = aten.mul.Tensor(%x, %y) {source="m.py:7"})"),
                    "node 0 (aten.mul.Tensor, from m.py:7): the sizes 3 and 4 do not broadcast");
  CHECK_THROWS_WITH(verify_body("%z: float32[2, 9] = aten.neg.default(%x)"), Contains("must have the sizes [2, 3]"));
  CHECK_THROWS_WITH(verify_body("%z: float32[4] = aten.add.Tensor(%y, %y)"), Contains("takes 3 arguments, not 2"));
  CHECK_THROWS_WITH(verify_body(R"(%z: float32[4] = aten.exp.default("a"))"),
                    Contains("argument 0 (self) must be of type Tensor"));
  CHECK_THROWS_WITH(verify_body("%z: float32[2] = aten.amax.default(%x, [2], false)"),
                    Contains("dimension 2 is out of range"));
  CHECK_THROWS_WITH(verify_body("%z: float32[2] = aten.amax.default(%x, [0], false)"),
                    Contains("must have the sizes [3]"));
  CHECK_THROWS_WITH(verify_body("%z: float32[2, 3] = aten.mm.default(%x, %x)"), Contains("cannot be multiplied"));
  CHECK_THROWS_WITH(verify_body(R"(%z: int32[2] = fxfarm.constant(bytes("00")))"), Contains("1 bytes are not"));
  CHECK_THROWS_WITH(verify_body("%z: int8[] = fxfarm.cond(%x)"), Contains("needs 2 regions"));
  CHECK_THROWS_WITH(verify_body("%z: int8[s0] = f()"), Contains("s0 is not declared"));
  CHECK_THROWS_WITH(verify_body("%z: int8[-1] = f()"), Contains("has the size -1"));
}

TEST_CASE("the verifier rejects broken structure") {
  Program program = parse_program("fxfarm.ir 1 joint graph(%x: int8[2]) { %y: int8[2] = f(%x) return %y }");
  const auto [damage, cause] = GENERATE(table<void (*)(Program&), std::string>({
      {[](Program& p) { p.graph.nodes[0].args[0] = Ref{1}; }, "%1 is used before it is defined"},
      {[](Program& p) { p.graph.outputs[0] = Ref{-5}; }, "%-5 is used before it is defined"},
      {[](Program& p) { p.graph.nodes[0].results[0] = 0; }, "%0 is defined twice"},
      {[](Program& p) { p.graph.inputs[0] = 9; }, "%9 has no type"},
      {[](Program& p) { p.graph.types[0].strides.clear(); }, "1 sizes but 0 strides"},
      {[](Program& p) { p.graph.nodes[0].mutates = {3}; }, "no argument 3 to mutate"},
      {[](Program& p) { p.convention.mutations = {{.input = 4}}; }, "names input 4"},
      {[](Program& p) { p.convention.outputs.resize(2); }, "describes 2 results"},
      {[](Program& p) { p.backward.emplace(); }, "has a backward graph exactly if"},
  }));
  damage(program);
  CHECK_THROWS_WITH(verify(program), Contains(cause));
}
