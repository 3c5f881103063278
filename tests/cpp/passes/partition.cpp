#include <random>

#include "passes/partition/min_cut.hpp"
#include "run.hpp"

using namespace fxfarm;
using namespace fxfarm::testing;

namespace {

const std::string one_output = "convention {needs_autograd=true, outputs=[{}], tangents=[0]}";

/// y = mm(f(mm(x, x)), x), where `middle` defines `%f` from `%h`. `backward` defines `%dx`.
ir::Program split(const std::string& middle, const std::string& backward) {
  return after({"partition"}, one_output + R"(graph(%x: float32[64, 64], %g: float32[64, 64]) {
    %h: float32[64, 64] = aten.mm.default(%x, %x))" +
                                  middle + R"(
    %y: float32[64, 64] = aten.mm.default(%f, %x))" +
                                  backward + "return %y, %dx }");
}

/// The ops that made the saved values.
std::vector<std::string> saved_from(const ir::Program& program) {
  const std::vector<int> producers = ir::producers(program.graph);
  std::vector<std::string> ops;
  for (std::size_t i = program.convention.forward_results(); i < program.graph.outputs.size(); ++i) {
    const int producer = producers[program.graph.outputs[i].value()];
    ops.push_back(producer < 0 ? "input" : program.graph.nodes[producer].op);
  }
  return ops;
}

using Names = std::vector<std::string>;

const std::string reads_both = R"(
    %p: float32[64, 64] = aten.mul.Tensor(%g, %h) %dx: float32[64, 64] = aten.mul.Tensor(%p, %f))";

}  // namespace

TEST_CASE("the minimum cut is that of an exhaustive search") {
  constexpr int vertices = 7;
  std::mt19937 random(2);
  for (int trial = 0; trial < 300; ++trial) {
    passes::FlowNetwork network(vertices);
    std::vector<std::array<int, 3>> edges(16);
    for (auto& [from, to, capacity] : edges) {
      from = static_cast<int>(random() % vertices);
      to = static_cast<int>(random() % vertices);
      capacity = static_cast<int>(random() % 9);
      network.add_edge(from, to, capacity);
    }
    const auto cost = [&](const auto& on_sink_side) {
      int total = 0;
      for (const auto& [from, to, capacity] : edges) total += !on_sink_side(from) && on_sink_side(to) ? capacity : 0;
      return total;
    };
    int best = INT32_MAX;
    for (unsigned set = 2; set < 1U << vertices; set += 4)
      best = std::min(best, cost([&](int v) { return (set >> v & 1U) != 0; }));
    const std::vector<bool> side = network.sink_side(0, 1);
    CHECK((!side[0] && side[1] && cost([&](int v) { return side[v]; }) == best));
  }
}

TEST_CASE("a cheap op is recomputed rather than saved") {
  const ir::Program program = split("%f: float32[64, 64] = aten.tanh.default(%h)", reads_both);
  CHECK(saved_from(program) == Names{"aten.mm.default"});
  CHECK(count_of(*program.backward, "aten.tanh.default") == 1);
  CHECK(count_of(*program.backward, "aten.mm.default") == 0);
}

TEST_CASE("what must not or need not run twice is saved") {
  const std::string attributes =
      GENERATE(as<std::string>(), "{effect=random}", "{checkpoint=save}", R"({hints={recompute="false"}})",
               "{phase=only_forward}", "{effect=random, checkpoint=recompute}");
  const ir::Program program = split("%f: float32[64, 64] = aten.tanh.default(%h)" + attributes, reads_both);
  CHECK(saved_from(program) == Names{"aten.mm.default", "aten.tanh.default"});
  CHECK(count_of(*program.backward, "aten.tanh.default") == 0);
}

TEST_CASE("a checkpointed region is recomputed, products too") {
  const std::string tag = GENERATE(as<std::string>(), "{checkpoint=recompute}", R"({hints={recompute="true"}})");
  const std::string product = "%dx: float32[64, 64] = aten.mm.default(%g, %f)";
  CHECK(saved_from(split("%f: float32[64, 64] = aten.tanh.default(%h)", product)) == Names{"aten.tanh.default"});
  const ir::Program program = split(tag + "%f: float32[64, 64] = aten.tanh.default(%h)" + tag, product);
  CHECK(saved_from(program) == Names{"input"});
  CHECK(count_of(*program.backward, "aten.mm.default") == 2);
}

TEST_CASE("a view is taken again from its saved base") {
  const ir::Program program =
      split("%f: float32[64, 64]{1, 64} = aten.t.default(%h)", "%dx: float32[64, 64] = aten.mm.default(%g, %f)");
  CHECK(saved_from(program) == Names{"aten.mm.default"});
  CHECK(count_of(*program.backward, "aten.t.default") == 1);
}

TEST_CASE("an input that the forward pass overwrites is copied") {
  const ir::Program program = after({"partition"}, R"(
    convention {needs_autograd=true, mutations=[{input=0}], outputs=[{}], tangents=[1]}
    graph(%x: float32[8], %w: float32[8], %g: float32[8]) {
      %y: float32[8] = aten.mul.Tensor(%x, %w)
      %new: float32[8] = aten.add.Tensor(%x, 1, 1)
      %dw: float32[8] = aten.mul.Tensor(%g, %x)
      return %new, %y, None, %dw })");
  CHECK(saved_from(program) == Names{"aten.clone.default"});
}

TEST_CASE("an input that eager would not save is not saved either") {
  const ir::Program program = after({"partition"}, one_output + R"(graph(%x: float32[64], %g: float32[64]) {
      %h: float32[64] = aten.add.Tensor(%x, 1, 1)
      %y: float32[64] = aten.sin.default(%h)
      %c: float32[64] = aten.cos.default(%h) {phase=backward}
      %dx: float32[64] = aten.mul.Tensor(%g, %c)
      return %y, %dx })");
  CHECK(saved_from(program) == Names{"aten.add.Tensor"});
}

TEST_CASE("what the backward graph stops reading is no longer saved") {
  ir::Program program = split("%f: float32[64, 64] = aten.mm.default(%h, %h)",
                              "%dx: float32[64, 64] = aten.copy.default(%h, %f, false) {phase=backward}");
  CHECK(saved_from(program).size() == 2);
  program.backward->nodes.back().args[0] = program.backward->nodes.back().args[1];
  passes::run_stage(ir::Stage::post_grad, program, {}, {});
  CHECK(saved_from(program).size() == 1);
  CHECK_NOTHROW(ir::verify(program));
}
