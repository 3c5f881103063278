// The error bounds that kernels/codegen/math.hpp states.
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <random>

#include "codegen/compare.hpp"

namespace fxfarm::testing {
namespace {

using Exact = long double;

struct Function {
  Prim prim;
  double most_ulps;
};

const std::vector<Function> functions{{Prim::exp, 1.5}, {Prim::expm1, 2.5}, {Prim::log, 1.5},
                                      {Prim::log1p, 2}, {Prim::tanh, 3.5},  {Prim::sigmoid, 3},
                                      {Prim::erf, 2.5}, {Prim::sin, 3.5},   {Prim::cos, 3.5}};

/// `T` is the dtype under test, and `Wider` has at least 11 more bits.
template <class T, class Wider>
Exact exact(Prim prim, Wider x) {
  switch (prim) {
    case Prim::exp: return std::exp(x);
    case Prim::expm1: return std::expm1(x);
    case Prim::log: return std::log(x);
    case Prim::log1p: return std::log1p(x);
    case Prim::tanh: return std::tanh(x);
    case Prim::sigmoid: return std::isinf(static_cast<T>(std::exp(-x))) ? 0 : 1 / (1 + std::exp(-x));
    case Prim::erf: return std::erf(x);
    case Prim::sin: return std::sin(x);
    default: return std::cos(x);
  }
}

template <class T>
double ulps(T actual, Exact right) {
  using Limits = std::numeric_limits<T>;
  const auto rounded = static_cast<T>(right);
  if (std::isnan(rounded) || std::isnan(actual)) return std::isnan(rounded) && std::isnan(actual) ? 0 : HUGE_VAL;
  if (std::signbit(actual) != std::signbit(rounded)) return HUGE_VAL;
  if (std::isinf(rounded) || right == 0) return actual == rounded ? 0 : HUGE_VAL;
  const int exponent = std::max(std::ilogb(right), Limits::min_exponent - 1);
  return static_cast<double>(std::ldexp(std::abs(actual - right), Limits::digits - 1 - exponent));
}

template <class T>
constexpr DType dtype_of = sizeof(T) == 4 ? DType::float32 : DType::float64;

/// Random bit patterns, numbers where the functions bend, and the neighbours of special points.
template <class T>
std::vector<T> samples(int count, int seed) {
  using Limits = std::numeric_limits<T>;
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  std::mt19937_64 random(seed);
  std::vector<T> points;
  for (int k = 0; k < count; ++k) {
    points.push_back(std::bit_cast<T>(static_cast<Bits>(random())));
    const double unit = std::ldexp(static_cast<double>(random()), -63) - 1;
    points.push_back(std::ldexp(unit, k % 14 - 3));
    if (k % 4 == 0) points.push_back(std::ldexp(unit, k % 25));
    if (k % 4 == 1) points.push_back((k % 8 == 1 ? k / 8 : random() % 700000) * std::numbers::pi_v<Exact> / 2);
  }
  // The last two are the float32 and the float64 nearest to a multiple of pi / 2.
  for (const double special : {0.0, 1.0, 4.0, 6.0, 0x1p20, double{Limits::min()}, double{Limits::max()}, HUGE_VAL,
                               std::log(double{Limits::max()}), std::log(double{Limits::denorm_min()}),
                               std::ldexp(16367173.0, 72), std::ldexp(6381956970095103.0, 797)}) {
    for (const T x : {static_cast<T>(special), static_cast<T>(-special)}) {
      points.insert(points.end(), {x, std::nextafter(x, Limits::infinity()), std::nextafter(x, -Limits::infinity())});
    }
  }
  points.push_back(Limits::quiet_NaN());
  return points;
}

ir::Kernel unary_kernel(Prim prim, DType dtype) {
  Sketch k({s0}, {}, 1);
  k.output(k.apply(prim, {k.input(dtype, s0, i0)}), s0, i0);
  return k.kernel;
}

template <class T, class Wider>
void check_bounds(const std::vector<T>& points) {
  Array inputs(dtype_of<T>, 0);
  inputs.bytes.assign(reinterpret_cast<const char*>(points.data()), points.size() * sizeof(T));
  for (const auto& [prim, most_ulps] : functions) {
    std::vector<Exact> right;
    for (const T x : points) right.push_back(exact<T, Wider>(prim, x));
    for (const ir::Target target : runnable_targets()) {
      std::vector buffers{inputs, inputs};
      Runner(unary_kernel(prim, dtype_of<T>), target).run(buffers, {inputs.size()});
      std::pair<double, double> worst{0, 0};
      for (std::size_t k = 0; k < points.size(); ++k) {
        const double error = ulps<T>(buffers[1].real(k), right[k]);
        if (error > worst.first) worst = {error, points[k]};
      }
      INFO(ir::name_of(prim) << "(" << std::hexfloat << worst.second << ") on " << ir::name_of(target));
      CHECK(worst.first <= most_ulps);
    }
  }
}

}  // namespace

TEST_CASE("float32 functions keep their error bounds") { check_bounds<float, double>(samples<float>(30000, 1)); }

TEST_CASE("float64 functions keep their error bounds") { check_bounds<double, Exact>(samples<double>(30000, 1)); }

TEST_CASE("functions keep their error bounds on millions of points", "[.long]") {
  check_bounds<float, double>(samples<float>(1000000, 2));
  check_bounds<double, Exact>(samples<double>(1000000, 2));
}

TEST_CASE("a function gives the same bits in a scalar, a short vector and a long one") {
  for (const DType dtype : {DType::float32, DType::float64}) {
    Sketch k({});
    k.kernel.buffers.push_back({dtype, false, 64});
    for (const std::int64_t size : {1, 3, 64}) {
      k.start_nest({size});
      const int x = k.load(0, i0);
      int sum = x;
      for (const Function& function : functions) sum = k.apply(Prim::add, {sum, k.apply(function.prim, {x})});
      k.output(sum, size, i0);
    }
    for (const ir::Target target : runnable_targets()) {
      Call call = random_call(k.kernel, {}, {Array::of(dtype, std::vector<Number>(64, 0.7))});
      Runner(k.kernel, target).run(call.buffers);
      CHECK(call.buffers[1].real(0) == call.buffers[2].real(2));
      CHECK(call.buffers[1].real(0) == call.buffers[3].real(63));
    }
  }
}

TEST_CASE("erf and tanh saturate at exactly one") {
  for (const DType dtype : {DType::float32, DType::float64}) {
    for (const Prim prim : {Prim::erf, Prim::tanh}) {
      const ir::Kernel kernel = unary_kernel(prim, dtype);
      check_calls(kernel, {random_call(kernel, {4}, {Array::of(dtype, {20.0, -20.0, 1e30, -HUGE_VAL})})});
    }
  }
}

}  // namespace fxfarm::testing
