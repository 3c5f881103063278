#include "codegen/compare.hpp"

namespace fxfarm::testing {

Call random_call(const ir::Kernel& kernel, const Scalars& scalars, const std::vector<Array>& given) {
  Call call{given, scalars};
  std::uint32_t state = 1;
  for (std::size_t k = given.size(); k < kernel.buffers.size(); ++k) {
    const std::int64_t size = std::max<std::int64_t>(ir::evaluate_integer(kernel.buffers[k].elements, scalars), 0);
    Array& buffer = call.buffers.emplace_back(kernel.buffers[k].dtype, size);
    for (std::int64_t index = 0; index < size; ++index) {
      state = state * 1664525 + 1013904223;
      const std::int64_t draw = state >> 28;
      buffer.set(index, buffer.dtype() == DType::bool_ ? draw % 2 : draw - 8);
    }
  }
  return call;
}

Call check_calls(const ir::Kernel& kernel, const std::vector<Call>& calls, Tolerance tolerance,
                 const Targets& targets) {
  INFO(describe(kernel));
  std::vector<Call> expected = calls;
  for (Call& call : expected) REQUIRE(interpret(kernel, call.buffers, call.scalars) == 0);
  const auto check_each = [&](const std::function<int(std::vector<Array>&, const Scalars&)>& run) {
    for (std::size_t k = 0; k < calls.size(); ++k) {
      auto [buffers, scalars] = calls[k];
      CAPTURE(scalars);
      REQUIRE(run(buffers, scalars) == 0);
      for (std::size_t buffer = 0; buffer < buffers.size(); ++buffer) {
        CAPTURE(buffer);
        CHECK_THAT(difference(buffers[buffer], expected[k].buffers[buffer], tolerance), Catch::Equals(""));
      }
    }
  };
  for (const ir::Target target : targets) {
    INFO(ir::name_of(target));
    const Runner runner(kernel, target);
    check_each([&](std::vector<Array>& buffers, const Scalars& scalars) { return runner.run(buffers, scalars); });
    if (runner.gpu() == nullptr) continue;
    INFO("with buffers that are not aligned");
    check_each([&](std::vector<Array>& buffers, const Scalars& scalars) {
      return runner.gpu()->run(buffers, scalars, {.misaligned = true}).failures;
    });
  }
  return expected[0];
}

void check_kernel(const ir::Kernel& kernel, const std::vector<Scalars>& sizes, Tolerance tolerance,
                  const Targets& targets) {
  std::vector<Call> calls;
  for (const Scalars& scalars : sizes) calls.push_back(random_call(kernel, scalars));
  check_calls(kernel, calls, tolerance, targets);
}

void check_fails(const ir::Kernel& kernel, const Call& call, ir::KernelFailure failure) {
  for (const ir::Target target : runnable_targets()) {
    INFO(ir::name_of(target));
    std::vector<Array> buffers = call.buffers;
    const bool passes_as_in_eager = failure == ir::division_by_zero && ir::info(target).runs_grids();
    CHECK(Runner(kernel, target).run(buffers, call.scalars) == (passes_as_in_eager ? 0 : failure));
  }
}

}  // namespace fxfarm::testing
