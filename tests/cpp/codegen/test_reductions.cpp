// Reductions: their edge values, their accuracy, and the ways in which they are vectorised and split.
#include <cmath>

#include "codegen/compare.hpp"

namespace fxfarm::testing {
namespace {

constexpr Tolerance rounding{.relative = 2e-6, .absolute = 2e-6};

Array filled(DType dtype, std::int64_t size, Number value) {
  const Array one = Array::of(dtype, {value});
  Array all(dtype, 0);
  for (std::int64_t k = 0; k < size; ++k) all.bytes += one.bytes;
  return all;
}

ir::Kernel extremes_kernel(const Expr& length) {
  Sketch k({}, {length}, 1);
  const int x = k.input(DType::float32, length, i0);
  for (const Reducer reducer : {Reducer::max, Reducer::min, Reducer::argmax, Reducer::argmin}) {
    k.output(k.reduce(reducer, x, reducer >= Reducer::argmin ? i0 : 0), 1, 0);
  }
  return k.kernel;
}

}  // namespace

TEST_CASE("every reducer works on every dtype, along rows and down columns") {
  for (const DType dtype : all_dtypes) {
    for (const bool down_columns : {false, true}) {
      Sketch k({19}, {21});
      const int x = k.input(dtype, 19 * 21, down_columns ? i0 + 19 * i1 : 21 * i0 + i1);
      for (const Reducer reducer : {Reducer::sum, Reducer::prod, Reducer::min, Reducer::max}) {
        k.output(k.reduce(reducer, x), 19, i0);
      }
      for (const Reducer reducer : {Reducer::argmin, Reducer::argmax}) k.output(k.reduce(reducer, x, i1), 19, i0);
      check_kernel(k.kernel, {{}}, rounding);
    }
  }
}

TEST_CASE("the first NaN wins, wherever it lies") {
  const ir::Kernel kernel = extremes_kernel(s0);
  std::vector<Call> calls;
  for (const std::int64_t length : {1, 7, 17, 1025, 40001}) {
    for (const std::int64_t place : {std::int64_t{0}, length / 2, length - 1}) {
      calls.push_back(random_call(kernel, {length}));
      calls.back().buffers[0].set(place, std::nan(""));
      calls.back().buffers[0].set(length - 1, std::nan(""));
    }
  }
  CHECK(std::isnan(check_calls(kernel, calls).buffers[1].real(0)));
}

TEST_CASE("among equal elements, even infinite ones, argmax gives the first") {
  const ir::Kernel kernel = extremes_kernel(100);
  std::vector<Call> calls;
  for (const double value : {3.0, HUGE_VAL, -HUGE_VAL}) {
    calls.push_back(random_call(kernel, {0}, {filled(DType::float32, 100, value)}));
  }
  CHECK(check_calls(kernel, calls).buffers[3].real(0) == 0);
}

TEST_CASE("argmax of a transposed matrix counts in logical order") {
  Sketch k({}, {3, 5});
  k.output(k.reduce(Reducer::argmax, k.input(DType::float32, 15, 5 * i0 + i1), i0 + 3 * i1), 1, 0);
  Array matrix(DType::float32, 15);
  matrix.set(3, 1.0);
  matrix.set(11, 1.0);
  CHECK(check_calls(k.kernel, {random_call(k.kernel, {}, {matrix})}).buffers[1].real(0) == 5);
}

TEST_CASE("the error of a sum does not grow with its length") {
  constexpr std::int64_t length = 1 << 21;
  for (const DType dtype : {DType::float32, DType::float64}) {
    const Array tenths = filled(dtype, length, 0.1);
    const double ulp = dtype == DType::float32 ? 0x1p-23 : 0x1p-52;
    for (const auto& [columns, parallel] : {std::pair{1, true}, {1, false}, {16, true}, {16, false}}) {
      Sketch k({columns}, {length / columns});
      k.output(k.reduce(Reducer::sum, k.input(dtype, length, i0 + columns * i1)), columns, i0);
      k.kernel.parallel = parallel;
      for (const ir::Target target : runnable_targets()) {
        CAPTURE(ir::name_of(dtype), columns, parallel, ir::name_of(target));
        std::vector buffers{tenths, Array(dtype, columns)};
        Runner(k.kernel, target).run(buffers);
        CHECK(std::abs(buffers[1].real(0) * columns / (tenths.real(0) * length) - 1) < 8 * ulp);
      }
    }
  }
}

TEST_CASE("an infinite term or an overflow leaves a long sum infinite") {
  Sketch k({}, {s0}, 1);
  k.output(k.reduce(Reducer::sum, k.input(DType::float32, s0, i0)), 1, 0);
  Call one_infinite = random_call(k.kernel, {9000});
  one_infinite.buffers[0].set(5, -HUGE_VAL);
  const Call overflowing = random_call(k.kernel, {9000}, {filled(DType::float32, 9000, 1e36)});
  CHECK(check_calls(k.kernel, {one_infinite, overflowing}).buffers[1].real(0) == -HUGE_VAL);
}

TEST_CASE("a half type is summed in float32") {
  Sketch k({}, {3000});
  k.output(k.reduce(Reducer::sum, k.input(DType::bfloat16, 3000, i0)), 1, 0);
  const Call ones = random_call(k.kernel, {}, {filled(DType::bfloat16, 3000, 1.0)});
  CHECK(check_calls(k.kernel, {ones}).buffers[1].real(0) == 3008);
}

TEST_CASE("an empty reduction gives its identity and reads nothing") {
  for (const Expr& length : {Expr(0), s1}) {
    Sketch k({s0}, {length}, 2);
    const int x = k.input(DType::float32, s0 * length, i0 * length + i1);
    const int expanded = k.input(DType::float32, ir::min(length, 1), 0);
    k.output(k.reduce(Reducer::sum, k.apply(Prim::mul, {x, expanded})), s0, i0);
    k.output(k.reduce(Reducer::prod, x), s0, i0);
    check_kernel(k.kernel, {{3, 0}, {0, 0}, {0, 3}});
  }
}

TEST_CASE("a mask leaves elements out of a reduction") {
  Sketch k({20}, {20});
  const int causal = k.value(DType::bool_, Expr::apply(Fn::le, {i1, i0}));
  k.output(k.reduce(Reducer::max, k.input(DType::int32, 400, 20 * i0 + i1), 0, causal), 20, i0);
  check_kernel(k.kernel);
}

TEST_CASE("softmax is right for rows of any length, and down columns") {
  const auto kernel = [](const Expr& rows, const Expr& length, const Expr& index) {
    Sketch k({rows}, {length}, 2);
    k.output(softmax(k, k.input(DType::float32, rows * length, index)), rows * length, index);
    return k.kernel;
  };
  check_kernel(kernel(s0, s1, i0 * s1 + i1), {{3, 1}, {2, 15}, {40, 64}, {9, 1000}, {1, 20000}}, rounding);
  check_kernel(kernel(s0, s1, i0 + i1 * s0), {{1, 3}, {70, 30}, {16, 700}}, rounding);
  for (const auto& [rows, length] : {std::pair{300, 2}, {33, 5}, {7, 128}, {5, 197}, {1, 50000}}) {
    check_kernel(kernel(rows, length, i0 * length + i1), {{0, 0}}, rounding);
  }
}

TEST_CASE("batch norm is right in both layouts") {
  constexpr std::int64_t images = 3, channels = 24, pixels = 900, size = images * channels * pixels;
  for (const Expr& index : {(i1 * channels + i0) * pixels + i2, (i1 * pixels + i2) * channels + i0}) {
    Sketch k({channels}, {images, pixels});
    k.output(normalise(k, k.input(DType::float32, size, index), images * pixels), size, index);
    check_kernel(k.kernel, {{}}, rounding);
  }
}

}  // namespace fxfarm::testing
