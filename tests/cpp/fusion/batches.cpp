// Which small kernels run side by side.
#include <fmt/format.h>

#include <catch2/catch.hpp>
#include <set>

#include "fusion/compiled.hpp"

namespace fxfarm::test {
namespace {

using ir::StepKind;

/// For each of `count` inputs, two kernels of which the second needs the first.
Compiled chains(int count, const std::string& size, const std::string& hints = "", const std::string& header = "") {
  std::vector<std::string> inputs, outputs;
  std::string body;
  for (int k = 0; k < count; ++k) {
    inputs.push_back(fmt::format("%x{}: float32[{}]", k, size));
    outputs.push_back(fmt::format("%y{}", k));
    body += fmt::format(R"(%a{0}: float32[{1}] = aten.exp.default(%x{0}) {2}
                           %b{0}: float32[{1}] = aten.flip.default(%a{0}, [0]) {2}
                           %y{0}: float32[{1}] = aten.mul.Tensor(%a{0}, %b{0}) {2}
                        )",
                        k, size, hints);
  }
  return Compiled(fmt::format("graph({}) {{ {} return {} }}", fmt::join(inputs, ", "), body, fmt::join(outputs, ", ")),
                  header);
}

std::vector<int> batch_sizes(const Compiled& compiled) {
  std::vector<int> sizes;
  int waiting = 0;
  for (const ir::Step& step : compiled.steps(StepKind::kernel)) {
    if (!step.joins_next && waiting > 0) sizes.push_back(waiting + 1);
    waiting = step.joins_next ? waiting + 1 : 0;
  }
  return sizes;
}

TEST_CASE("independent small kernels form batches, each after what it reads") {
  CHECK(batch_sizes(chains(10, "4096")) == std::vector{10, 10});
}

TEST_CASE("the temporaries of a batch lie apart, and stay until it has run") {
  const Compiled compiled = chains(10, "4096");
  std::set<std::int64_t> offsets;
  for (const ir::Step& step : compiled.steps(StepKind::allocate)) {
    if (step.block) offsets.insert(step.offset);
  }
  CHECK(offsets.size() == 10);
  for (const ir::Step& step : compiled.steps(StepKind::kernel)) CHECK(step.joins_next == step.release.empty());
}

TEST_CASE("kernels stay on their own where a batch would not pay, or is not allowed") {
  CHECK(batch_sizes(chains(7, "8192")).empty());
  CHECK(batch_sizes(chains(10, "64")).empty());
  CHECK(batch_sizes(chains(10, "131072")).empty());
  CHECK(batch_sizes(chains(10, "s0", "", symbols({4096}))).empty());
  CHECK(batch_sizes(chains(10, "4096", R"({hints={parallel="false"}})")).empty());
  CHECK(batch_sizes(chains(10, "4096", R"({hints={fuse="false"}})")).empty());
}

TEST_CASE("batches keep little memory alive at once") {
  const Compiled compiled = chains(200, "4096");
  CHECK_FALSE(batch_sizes(compiled).empty());
  CHECK(compiled.plan().blocks.at(0).value() <= 1 << 20);
}

}  // namespace
}  // namespace fxfarm::test
