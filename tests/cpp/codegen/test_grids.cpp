// What is particular to GPUs: the forms of a kernel, how it uses memory, and what the emulator would catch.
#include <regex>

#include "codegen/compare.hpp"
#include "kernels/cuda/backend.hpp"

namespace fxfarm::testing {
namespace {

using Catch::Contains;
const Targets gpu{ir::Target::sm_90};
constexpr Tolerance rounding{.relative = 1e-5, .absolute = 1e-5};

ir::Kernel copy_kernel(DType dtype, const ir::Shape& loops, const Expr& from, const Expr& to, int scalars = 0) {
  Sketch k(loops, {}, scalars);
  k.output(k.input(dtype, ir::product(loops), from), ir::product(loops), to);
  return k.kernel;
}

ir::Kernel transposition(DType dtype, const Expr& rows, const Expr& columns, int scalars = 0) {
  return copy_kernel(dtype, {rows, columns}, i0 + rows * i1, columns * i0 + i1, scalars);
}

/// Softmax along rows, or with `is_inner` false down columns.
ir::Kernel softmax_kernel(DType dtype, const Expr& rows, const Expr& length, bool is_inner = true, int scalars = 0) {
  Sketch k({rows}, {length}, scalars);
  const Expr index = is_inner ? i0 * length + i1 : i0 + rows * i1;
  k.output(k.cast(softmax(k, k.cast(k.input(dtype, rows * length, index), DType::float32)), dtype), rows * length,
           index);
  return k.kernel;
}

ir::Kernel sum_kernel(DType dtype, const Expr& rows, const Expr& length, bool is_inner, int scalars = 0) {
  Sketch k({rows}, {length}, scalars);
  const int x = k.cast(k.input(dtype, rows * length, is_inner ? i0 * length + i1 : i0 + rows * i1), DType::float32);
  k.output(k.reduce(Reducer::sum, x), rows, i0);
  return k.kernel;
}

GpuRunner::Outcome outcome_of(const ir::Kernel& kernel, const Scalars& scalars = {}, GpuRunner::Manner manner = {}) {
  Call call = random_call(kernel, scalars);
  return GpuRunner(kernel).run(call.buffers, scalars, manner);
}

std::int64_t bytes_of(const ir::Kernel& kernel, const Scalars& scalars = {}) {
  std::int64_t bytes = 0;
  for (const ir::KernelBuffer& buffer : kernel.buffers)
    bytes += ir::evaluate_integer(buffer.elements, scalars) * ir::byte_size(buffer.dtype);
  return bytes;
}

/// Replaces match number `nth` in the first entry, and runs that. Returns false if there is no such match.
bool run_edited(const ir::Kernel& kernel, const char* pattern, int nth, const char* replacement) {
  bool found = false;
  const GpuRunner runner(kernel, [&](std::string& text) {
    const std::regex regex(pattern);
    const std::string first = text.substr(0, text.find(ir::entry_mark, text.find(ir::entry_mark) + 1));
    std::sregex_iterator match(first.begin(), first.end(), regex);
    for (int skipped = 0; skipped < nth && match != std::sregex_iterator(); ++skipped) ++match;
    found = match != std::sregex_iterator();
    if (found) text.replace(match->position(), match->length(), match->format(replacement));
  });
  Call call = random_call(kernel);
  runner.run(call.buffers, {}, {.backwards = true});
  return found;
}

}  // namespace

TEST_CASE("rows of any length and number are right on a GPU") {
  for (const bool is_inner : {true, false}) {
    for (const auto& [rows, length] :
         {std::pair{70, 5}, {9, 64}, {5, 768}, {3, 4100}, {2, 20000}, {1, 70004}, {300, 129}, {36, 600}}) {
      CAPTURE(is_inner, rows, length);
      check_kernel(softmax_kernel(DType::float32, rows, length, is_inner), {{}}, rounding, gpu);
    }
    check_kernel(softmax_kernel(DType::float32, s0, s1, is_inner, 2),
                 {{70, 5}, {8, 1024}, {3, 1500}, {2, 20000}, {0, 8}, {4, 0}}, rounding, gpu);
    check_kernel(sum_kernel(DType::bfloat16, 24, s0, is_inner, 1), {{0}, {1}, {40}, {9000}}, {}, gpu);
  }
}

TEST_CASE("transpositions of any size are right on a GPU") {
  for (const DType dtype : {DType::float64, DType::bfloat16, DType::bool_}) {
    check_kernel(transposition(dtype, 70, 131), {{}}, {}, gpu);
    check_kernel(transposition(dtype, s0, s1, 2), {{64, 64}, {1, 100}, {33, 2}, {0, 5}}, {}, gpu);
  }
  Sketch both_ways({3, 40, 50});
  const int sum = both_ways.apply(Prim::add, {both_ways.input(DType::float32, 6000, 2000 * i0 + i1 + 40 * i2),
                                              both_ways.input(DType::float32, 6000, 2000 * i0 + 50 * i1 + i2)});
  both_ways.output(sum, 6000, 2000 * i0 + 50 * i1 + i2);
  both_ways.output(sum, 6000, 2000 * i0 + i1 + 40 * i2);
  check_kernel(both_ways.kernel, {{}}, {}, gpu);
}

TEST_CASE("vectors of each width convert between all dtypes") {
  const std::int64_t width = GENERATE(2, 4, 8);
  for (const DType from : all_dtypes) {
    CAPTURE(width, ir::name_of(from));
    // Beside this sum the conversions are small, and so do not narrow the vectors.
    Sketch k({width}, {16});
    k.output(k.reduce(Reducer::sum, k.cast(k.input(DType::bfloat16, 16 * width, i0 + width * i1), DType::float32)),
             width, i0);
    for (const DType to : all_dtypes) k.output(k.cast(k.input(from, width, i0), to), width, i0);
    REQUIRE(kernels::cuda::forms(k.kernel)[0].alignments[0] == 2 * width);
    Call call = random_call(k.kernel);
    for (Array& buffer : call.buffers) {
      for (std::int64_t at = 0; at < buffer.size(); ++at)
        buffer.set(at, std::abs(buffer.real(at)));  // So that each fits.
    }
    check_calls(k.kernel, {call}, {}, gpu);
  }
}

TEST_CASE("common kernels move each byte once, in whole sectors and wide requests") {
  struct Case {
    const char* name;
    ir::Kernel kernel;
    /// In the mean, for a warp.
    std::int64_t least_bytes_of_request;
  };
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    for (const auto& [name, kernel, least_bytes_of_request] : {
             Case{"copy", copy_kernel(dtype, {10003}, i0, i0), 400},
             Case{"softmax", softmax_kernel(dtype, 16, 1024), 512},
             Case{"row sums", sum_kernel(dtype, 16, 4096, true), 400},
             Case{"column sums", sum_kernel(dtype, 512, 192, false), 400},
             Case{"transposition", transposition(dtype, 128, 192), 32 * ir::byte_size(dtype)},
         }) {
      CAPTURE(name, ir::name_of(dtype));
      const ptx::Traffic traffic = outcome_of(kernel).traffic;
      CHECK(traffic.sectors * 32 <= bytes_of(kernel) * 102 / 100);
      CHECK(traffic.bytes >= traffic.requests * least_bytes_of_request);
    }
  }
}

TEST_CASE("a reduction is split across blocks where its rows are few and long") {
  const ir::Kernel kernel = sum_kernel(DType::float32, s0, s1, true, 2);
  CHECK(outcome_of(kernel, {2, 100000}).grids == 2);
  CHECK(outcome_of(kernel, {2, 3000}).grids == 1);
  CHECK(outcome_of(sum_kernel(DType::float32, 64, 4096, false)).grids == 2);
  CHECK(outcome_of(softmax_kernel(DType::float32, 1, 50257)).grids == 3);
}

TEST_CASE("vectors are used only on aligned buffers and sizes") {
  const ir::Kernel kernel = copy_kernel(DType::float32, {s0, s1}, i1, s1 * i0 + i1, 2);
  CHECK(outcome_of(kernel, {3, 40}).form == 0);
  CHECK(outcome_of(kernel, {3, 41}).form == 1);
  CHECK(outcome_of(kernel, {3, 40}, {.misaligned = true}).form == 1);
}

TEST_CASE("indices have 64 bits only where the sizes need them") {
  const auto text_of = [](std::int64_t rows) {
    return kernels::cuda::compile(copy_kernel(DType::float32, {rows, 1000}, i1, 1000 * i0 + i1), "k", gpu[0]).data;
  };
  CHECK_THAT(text_of(1000), !Contains("mul.hi.u64"));
  CHECK_THAT(text_of(std::int64_t{1} << 24), Contains("mul.hi.u64"));
}

TEST_CASE("a number on the host is passed by value") {
  for (const DType dtype : {DType::float64, DType::bfloat16, DType::bool_}) {
    Sketch k({300});
    k.output(k.apply(Prim::add, {k.cast(k.input(dtype, 1, 0), DType::float32), k.input(DType::float32, 300, i0)}), 300,
             i0);
    k.kernel.buffers[0].on_host = true;
    check_calls(k.kernel, {random_call(k.kernel, {}, {Array::of(dtype, {3.0})})}, {}, gpu);
  }
}

TEST_CASE("the emulator catches each missing barrier") {
  constexpr const char* barrier = "bar\\.sync[^;]*;";
  for (const auto& [kernel, barriers] :
       {std::pair{softmax_kernel(DType::float32, 4, 4096), 4}, {transposition(DType::float32, 64, 64), 2}}) {
    for (int nth = 0; nth < barriers; ++nth)
      CHECK_THROWS_WITH(run_edited(kernel, barrier, nth, ""), Contains("shared"));
    CHECK_FALSE(run_edited(kernel, barrier, barriers, ""));
  }
}

TEST_CASE("the emulator catches a missing bounds check") {
  // The test that a thread's vector is among the 250 that exist.
  const ir::Kernel kernel = copy_kernel(DType::float32, {1000}, i0, i0);
  const char* bound = R"((setp\.\w+\.u32[^;]*, )(249|250);)";
  CHECK(run_edited(kernel, bound, 0, "$&"));
  CHECK_THROWS_WITH(run_edited(kernel, bound, 0, "$1 9999;"), Contains("outside"));
}

}  // namespace fxfarm::testing
