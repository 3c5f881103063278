// The stage as a whole: purity, threads, linking and bad input.
#include <array>
#include <thread>

#include "codegen/compare.hpp"
#include "ir/error.hpp"
#include "kernels/cpu/backend.hpp"

namespace fxfarm::testing {
namespace {

using Catch::Contains;
constexpr ir::Target v4 = ir::Target::x86_64_v4;

ir::Kernel softmax_kernel() {
  Sketch k({s0}, {512}, 1);
  k.output(softmax(k, k.input(DType::float32, s0 * 512, i0 * 512 + i1)), s0 * 512, i0 * 512 + i1);
  return k.kernel;
}

ir::Kernel copy_kernel(const ir::Shape& loops, const Expr& from, const Expr& to) {
  Sketch k(loops);
  k.output(k.input(DType::float32, ir::product(loops), from), ir::product(loops), to);
  return k.kernel;
}

std::string assembly_of(const ir::Kernel& kernel, ir::Target target) {
  return kernels::cpu::disassemble(kernels::cpu::link(std::array{kernels::cpu::compile(kernel, "k", target)}, target),
                                   "k", target);
}

int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

int threads_used(const ir::Kernel& kernel, const Scalars& scalars, int threads) {
  Call call = random_call(kernel, scalars);
  std::vector<void*> pointers;
  for (Array& buffer : call.buffers) pointers.push_back(buffer.bytes.data());
  Runner(kernel, ir::host_target()).call(pointers, scalars, threads);
  return Runner::threads_used();
}

}  // namespace

TEST_CASE("the same kernel gives the same bytes, on any thread and after any other kernel") {
  for (const ir::Target target : {ir::Target::x86_64_v2, ir::Target::x86_64_v3, v4, ir::Target::aarch64}) {
    const auto build = [&] {
      return kernels::cpu::link(std::array{kernels::cpu::compile(softmax_kernel(), "k", target)}, target);
    };
    std::array<ir::Bytes, 3> fresh;
    {
      std::vector<std::jthread> threads;
      for (ir::Bytes& library : fresh) threads.emplace_back([&] { library = build(); });
    }
    kernels::cpu::compile(copy_kernel({33, 47}, i0 + 33 * i1, 47 * i0 + i1), "other", target);
    const ir::Bytes later = build();
    for (const ir::Bytes& library : fresh) CHECK(library == later);
  }
}

TEST_CASE("each target gets its own vectors, and none that it lacks") {
  CHECK_THAT(assembly_of(softmax_kernel(), ir::Target::x86_64_v2), Contains("mulps") && !Contains("\tv"));
  CHECK_THAT(assembly_of(softmax_kernel(), ir::Target::x86_64_v3), Contains("ymm") && !Contains("zmm"));
  CHECK_THAT(assembly_of(softmax_kernel(), v4), Contains("zmm"));
  CHECK_THAT(assembly_of(softmax_kernel(), ir::Target::aarch64), Contains("fmla") && Contains(".4s"));
}

TEST_CASE("softmax computes exp once") {
  Sketch k({}, {16});
  k.output(softmax(k, k.input(DType::float32, 16, i0)), 16, i0);
  CHECK(occurrences(assembly_of(k.kernel, v4), "vscalefps") == 1);
}

TEST_CASE("transposes and column sums gather nothing") {
  Sketch sums({256}, {100});
  sums.output(sums.reduce(Reducer::sum, sums.input(DType::float32, 25600, i0 + 256 * i1)), 256, i0);
  for (const ir::Kernel& kernel : {sums.kernel, copy_kernel({64, 96}, i0 + 64 * i1, 96 * i0 + i1)}) {
    CHECK_THAT(assembly_of(kernel, v4), Contains("zmm") && !Contains("gather") && !Contains("vmovss"));
  }
}

TEST_CASE("one kernel uses the threads that it is given, and none for small work") {
  Sketch sum({}, {s0}, 1);
  sum.output(sum.reduce(Reducer::sum, sum.input(DType::float32, s0, i0)), 1, 0);
  CHECK(threads_used(sum.kernel, {1 << 20}, 4) == 4);
  CHECK(threads_used(sum.kernel, {1000}, 4) <= 1);
  CHECK(threads_used(softmax_kernel(), {256}, 3) == 3);
  CHECK(threads_used(softmax_kernel(), {2}, 3) <= 1);
  CHECK(threads_used(copy_kernel({1000}, i0, i0), {}, 4) == 0);
  sum.kernel.parallel = false;
  CHECK(threads_used(sum.kernel, {1 << 20}, 4) == 0);
}

TEST_CASE("more objects than may be open at once link into one library") {
  std::vector<ir::Bytes> objects;
  for (int k = 0; k < 300; ++k) objects.push_back(kernels::cpu::compile({}, "k" + std::to_string(k), v4));
  const ir::Bytes library = kernels::cpu::link(objects, v4);
  for (const char* symbol : {"k0", "k299"}) CHECK_THAT(kernels::cpu::disassemble(library, symbol, v4), Contains("ret"));
  CHECK_THROWS_WITH(kernels::cpu::disassemble(library, "k300", v4), Contains("k300"));
}

TEST_CASE("a bad object is an error, and the linker carries on") {
  const ir::Bytes object = kernels::cpu::compile(softmax_kernel(), "k", v4);
  const ir::Bytes truncated{object.data.substr(0, object.data.size() / 2)};
  CHECK_THROWS_WITH(kernels::cpu::link(std::array{truncated}, v4), Contains("truncated"));
  CHECK_THROWS_WITH(kernels::cpu::link(std::array{object}, ir::Target::aarch64), Contains("aarch64"));
  CHECK_THROWS_WITH(kernels::cpu::link(std::array{object, object}, v4), Contains("duplicate symbol"));
  CHECK_THROWS_AS(kernels::cpu::disassemble(truncated, "k", v4), ir::Error);
  CHECK_NOTHROW(kernels::cpu::link(std::array{object}, v4));
}

TEST_CASE("a malformed kernel is an error that names the cause") {
  const auto rejects = [](const std::string& cause, const std::function<void(ir::Kernel&, ir::Instr & load)>& spoil) {
    Sketch k({8});
    k.output(k.apply(Prim::exp, {k.input(DType::float32, 8, i0)}), 8, i0);
    spoil(k.kernel, k.kernel.nests[0].body[0]);
    CHECK_THROWS_WITH(kernels::cpu::compile(k.kernel, "k", v4), Contains(cause));
  };
  rejects("unknown buffer", [](ir::Kernel&, ir::Instr& load) { load.buffer = 2; });
  rejects("unknown loop", [](ir::Kernel&, ir::Instr& load) { load.index = i1; });
  rejects("scalar argument", [](ir::Kernel&, ir::Instr& load) { load.index = s0; });
  rejects("scalar argument", [](ir::Kernel& kernel, ir::Instr&) { kernel.known_scalars = {{.number = 0}}; });
  rejects("outside its range", [](ir::Kernel& kernel, ir::Instr&) {
    kernel.scalars = 1;
    kernel.known_scalars = {{.range = {1, 3}, .typical = 4}};
  });
  rejects("no earlier bool", [](ir::Kernel&, ir::Instr& load) { load.mask = 0; });
  rejects("differs in dtype", [](ir::Kernel&, ir::Instr& load) { load.dtype = DType::int32; });
  rejects("do not support", [](ir::Kernel&, ir::Instr& load) { load.dtype = DType::complex64; });
  rejects("no earlier value", [](ir::Kernel& kernel, ir::Instr&) { kernel.nests[0].body[1].operands = {2}; });
  rejects("not defined", [](ir::Kernel& kernel, ir::Instr&) { kernel.nests[0].body[1].prim = Prim::not_; });
  rejects("not marked as written", [](ir::Kernel& kernel, ir::Instr&) { kernel.buffers[1].written = false; });
}

}  // namespace fxfarm::testing
