// Graphs that Dynamo would not give: the Python tests cover those that it does.
#include "frontend/trace.hpp"

#include <catch2/catch.hpp>

#include "ir/text.hpp"
#include "ir/verify.hpp"

using namespace fxfarm;
using Catch::Contains;

namespace {

std::variant<ir::Program, frontend::Declined> trace(const std::string& text, ir::CallState state = {}) {
  const ir::Program program = ir::parse_program("fxfarm.ir 1 dynamo\n" + text);
  ir::verify(program);
  state.inputs.resize(program.graph.inputs.size());
  return frontend::trace(program, state);
}

std::string reason_for(const std::string& node, const ir::CallState& state = {}) {
  const auto result = trace("graph(%x: float32[2, 3]) {\n" + node + "\n return %y }", state);
  return std::holds_alternative<frontend::Declined>(result) ? std::get<frontend::Declined>(result).reason : "traced";
}

std::vector<std::string> guards_for(const std::string& text) {
  const auto program = std::get<ir::Program>(trace(text));
  ir::verify(program);
  std::vector<std::string> guards;
  for (const ir::Expr& guard : program.guards) guards.push_back(ir::to_string(guard));
  return guards;
}

}  // namespace

TEST_CASE("a disagreement with what Dynamo recorded is declined") {
  CHECK(reason_for("%y: float32[2, 3] = method.sin(%x)") == "traced");
  CHECK(reason_for(R"(%y: float32[3, 2] = method.sin(%x) {source="m.py:7"})") ==
        "method.sin at m.py:7: the rule gives float32[2, 3], but Dynamo recorded float32[3, 2]");
  CHECK_THAT(reason_for("%y: float64[2, 3] = method.sin(%x)"), Contains("Dynamo recorded"));
  CHECK_THAT(reason_for("%y: float32[2, 3]{1, 2} = method.sin(%x)"), Contains("Dynamo recorded"));
  CHECK_THAT(reason_for("%y: float32[3]@1 = operator.getitem(%x, 1)"), Contains("Dynamo recorded"));
  CHECK_THAT(reason_for("%y: float32[2, 3], %z: float32[2, 3] = method.sin(%x)"), Contains("Dynamo recorded"));
}

TEST_CASE("an unknown op, keyword or state is declined by name") {
  CHECK_THAT(reason_for("%y: float32[2, 3] = method.novel(%x)"), Contains("method.novel"));
  CHECK_THAT(reason_for("%y: float32[2, 3] = method.sin(%x, novel=1)"), Contains("novel=1"));
  CHECK_THAT(reason_for("%y: float32[2, 3] = torch.ones(2, 3, requires_grad=true)"), Contains("requires_grad"));
  CHECK_THAT(reason_for("%y: float32[2, 3] = method.sin(%x)", {.settings = {{"novel", "1"}}}), Contains("novel=1"));
  CHECK_THAT(reason_for("%y: float32[2, 3] = method.sin(%x)", {.inputs = {{.traits = {"conj"}}}}), Contains("conj"));
}

TEST_CASE("arguments that PyTorch would refuse are declined") {
  const std::string call =
      GENERATE("method.sin()", "method.sin(None)", "method.sin(%x, %x)", "method.sum(%x, 7)", "method.view(%x, 5, -1)",
               "method.view(%x, 0, -1)", "method.permute(%x, 0, 0)", "method.unsqueeze(%x, 9)", "method.chunk(%x, 0)",
               "method.split(%x, [])", "method.tensor_split(%x, -1)", "method.expand(%x, 3)", "method.mm(%x, %x)",
               "torch.cat([])", "torch.stack([])", "torch.arange(0, 1, 0)", "torch.tensor([[1], 2])",
               "operator.getitem(%x, !tuple(0, 0, 0))", "operator.getitem(%x, !slice(0))", "operator.add(1, 2)",
               "torch.conv2d(%x, %x)", "torch.max_pool2d(%x, [])", R"(torch.einsum("i,j", %x))",
               "torch._C._nn.pad(%x, [1])", "method.movedim(%x, [0, 1], 0)", "method.diagonal(%x, 0, 1, 1)");
  CAPTURE(call);
  CHECK_THAT(reason_for("%y: float32[2, 3] = " + call), Contains(call.substr(0, call.find('('))));
}

TEST_CASE("a guard is added only for what the ranges do not prove") {
  const std::string graph =
      "graph(%x: float32[s0]) { %y: float32[6] = operator.getitem(%x, !slice(None, 6, None))\n return %y }";
  CHECK(guards_for("symbol {sample=9, range={lower=2}}\n" + graph) == std::vector<std::string>{"le(6, s0)"});
  CHECK(guards_for("symbol {sample=9, range={lower=6}}\n" + graph).empty());
}

TEST_CASE("a size that only running can tell is not guessed") {
  const auto result = trace(R"(symbol {sample=9, data_dependent=true}
    graph(%x: float32[s0]) { %y: float32[6] = operator.getitem(%x, !slice(None, 6, None))
    return %y })");
  CHECK_THAT(std::get<frontend::Declined>(result).reason, Contains("depends on a tensor's values"));
}
