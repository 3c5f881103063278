// The layouts and kernels of convolutional networks.
#include <catch2/catch.hpp>

#include "fusion/compiled.hpp"

namespace fxfarm::test {
namespace {

using ir::StepKind;

/// Grouped, so that ATen runs it.
std::string convolution(const std::string& result, const std::string& image, const std::string& hints = "") {
  return result + ": float32[1, 16, 6, 6] = aten.convolution.default(" + image +
         ", %w, None, [1, 1], [0, 0], [1, 1], false, [0, 0], 2) {hints={" + hints + "}}\n";
}

const std::string inputs = "graph(%x: float32[1, 16, 6, 6], %w: float32[16, 8, 1, 1]) {\n";

std::int64_t channel_stride(const Compiled& compiled, ir::ValueId value) {
  return compiled.plan().types[value].strides[1].value();
}

TEST_CASE("images are channels-last between convolutions, and go back for the caller") {
  const Compiled net(inputs + convolution("%a", "%x") + "%b: float32[1, 16, 6, 6] = aten.tanh.default(%a)\n" +
                     convolution("%c", "%b") + "%d: float32[1, 16, 6, 6] = aten.neg.default(%c) return %d }");
  CHECK(net.work() ==
        Lines{"clone 36 16", "aten.convolution.default", "tanh 576", "aten.convolution.default", "neg_clone 16 36"});
  for (const ir::Step& call : net.steps(StepKind::call)) {
    CHECK(channel_stride(net, call.args[0].value()) == 1);
    CHECK(channel_stride(net, call.results[0]) == 1);
  }
  CHECK(channel_stride(net, net.plan().outputs[0].value()) == 36);
}

TEST_CASE("an unknown op gets the layout that eager would give it") {
  const Compiled net(inputs + convolution("%a", "%x") + "%b: float32[] = user.op.default(%a) return %b }");
  CHECK(channel_stride(net, net.steps(StepKind::call)[1].args[0].value()) == 36);
}

TEST_CASE("an exact convolution keeps its layouts") {
  CHECK(Compiled(inputs + convolution("%a", "%x", R"(exact="true")") + "return %a }").work() ==
        Lines{"aten.convolution.default"});
}

TEST_CASE("a depthwise convolution is one kernel with what follows it, and its input is computed only once") {
  const Compiled block(R"(graph(%x: float32[1, 16, 6, 6]{576, 1, 96, 16}, %w: float32[16, 1, 3, 3]) {
    %a: float32[1, 16, 6, 6]{576, 1, 96, 16} = aten.neg.default(%x)
    %b: float32[1, 16, 6, 6]{576, 1, 96, 16} =
        aten.convolution.default(%a, %w, None, [1, 1], [1, 1], [1, 1], false, [0, 0], 16)
    %c: float32[1, 16, 6, 6]{576, 1, 96, 16} = aten.tanh.default(%b)
    return %c })");
  CHECK(block.work() == Lines{"neg 576", "clone 9 16", "constant_pad_nd_mul_sum_to_copy_tanh 6 6 16 r3 r3"});
}

TEST_CASE("max pooling finds no indices unless they are read") {
  const Compiled pooled(R"(graph(%x: float32[1, 16, 6, 6]{576, 1, 96, 16}) {
    %y: float32[1, 16, 3, 3]{144, 1, 48, 16}, %at: int64[1, 16, 3, 3]{144, 1, 48, 16} =
        aten.max_pool2d_with_indices.default(%x, [2, 2], [], [0, 0], [1, 1], false)
    return %y })");
  CHECK(pooled.work() == Lines{"amax 3 3 16 r2 r2"});
}

}  // namespace
}  // namespace fxfarm::test
