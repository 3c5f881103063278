// Every prim and cast, on every dtype, over the values where they tend to go wrong.
#include <cmath>
#include <cstring>
#include <limits>

#include "codegen/compare.hpp"

namespace fxfarm::testing {
namespace {

constexpr double nan = std::numeric_limits<double>::quiet_NaN();

std::vector<Number> edge_values(DType dtype) {
  if (ir::is_floating(dtype)) {
    return {0.0, -0.0, 1.0,  -1.0,  0.1,    0.2,    0.5,     -0.5, 1.5,    2.5,  -2.5,     2.0,       -2.0, 6.0,
            7.0, -7.0, 1e-7, 1e-40, -1e-40, 5e-324, 65504.0, 3e38, -1e300, 1e10, HUGE_VAL, -HUGE_VAL, nan};
  }
  const std::int64_t top = INT64_MAX >> (64 - 8 * ir::byte_size(dtype));
  std::vector<Number> values;
  for (const std::int64_t value : {0, 1, -1, 2, -2, 7, -7, 8, 15, 16, 31, 32, 63, 64, 100}) values.emplace_back(value);
  for (const std::int64_t value : {top, top - 1, -top, -top - 1}) values.emplace_back(value);
  return values;
}

/// Two arrays that hold every pair of edge values.
std::vector<Array> edge_pairs(DType dtype, bool zero_divisors = true) {
  std::vector<Number> left;
  std::vector<Number> right;
  for (const Number& a : edge_values(dtype)) {
    for (const Number& b : edge_values(dtype)) {
      if (!zero_divisors && as_real(b) == 0) continue;
      left.push_back(a);
      right.push_back(b);
    }
  }
  return {Array::of(dtype, left), Array::of(dtype, right)};
}

/// Results are widened in the same kernel, which shows whether they wrapped or rounded first.
void check_prims(const std::vector<Prim>& prims, const std::vector<Array>& operands) {
  const DType dtype = operands[0].dtype();
  INFO(ir::name_of(dtype));
  const std::int64_t size = operands[0].size();
  Sketch k({size});
  const int a = k.input(dtype, size, i0);
  const int b = k.input(dtype, size, i0);
  for (const Prim prim : prims) {
    const int result = prim < Prim::add ? k.apply(prim, {a}) : k.apply(prim, {a, b});
    k.output(k.cast(result, ir::is_floating(dtype) ? DType::float64 : DType::int64), size, i0);
  }
  k.output(k.apply(Prim::select, {k.apply(Prim::lt, {a, b}), a, b}), size, i0);
  check_calls(k.kernel, {random_call(k.kernel, {}, operands)});
}

const std::vector<Prim> divisions{Prim::floor_div, Prim::trunc_div, Prim::remainder, Prim::fmod};

ir::Kernel binary_kernel(Prim prim, DType dtype) {
  Sketch k({s0}, {}, 1);
  k.output(k.apply(prim, {k.input(dtype, s0, i0), k.input(dtype, s0, i0)}), s0, i0);
  return k.kernel;
}

}  // namespace

TEST_CASE("arithmetic and comparisons are exact") {
  for (const DType dtype : all_dtypes) {
    std::vector prims{Prim::abs, Prim::sign, Prim::add, Prim::mul, Prim::minimum, Prim::maximum,
                      Prim::eq,  Prim::ne,   Prim::lt,  Prim::le,  Prim::gt,      Prim::ge};
    if (dtype != DType::bool_) {
      prims.insert(prims.end(), {Prim::neg, Prim::sub, Prim::floor, Prim::ceil, Prim::trunc, Prim::round});
    }
    if (ir::is_floating(dtype)) prims.insert(prims.end(), {Prim::div, Prim::sqrt, Prim::rsqrt});
    if (!ir::is_floating(dtype)) prims.insert(prims.end(), {Prim::not_, Prim::and_, Prim::or_, Prim::xor_});
    if (ir::is_integer(dtype)) prims.insert(prims.end(), {Prim::shift_left, Prim::shift_right});
    check_prims(prims, edge_pairs(dtype));
  }
}

TEST_CASE("divisions round as eager's do, and the lowest integer over -1 wraps") {
  for (const DType dtype : all_dtypes) {
    if (dtype != DType::bool_) check_prims(divisions, edge_pairs(dtype, ir::is_floating(dtype)));
  }
}

TEST_CASE("floor division of floats is not the floor of the rounded quotient") {
  const ir::Kernel kernel = binary_kernel(Prim::floor_div, DType::float64);
  const std::vector operands{Array::of(DType::float64, {1.0, 6.0}), Array::of(DType::float64, {0.1, 0.2})};
  const Array quotients = check_calls(kernel, {random_call(kernel, {2}, operands)}).buffers[2];
  CHECK(quotients.real(0) == 9);
  CHECK(quotients.real(1) == 29);
}

TEST_CASE("a zero divisor fails the kernel, from any thread") {
  constexpr std::int64_t size = 20001;
  const Array ones = Array::of(DType::int32, std::vector<Number>(size, 1.0));
  for (const Prim prim : divisions) {
    const ir::Kernel kernel = binary_kernel(prim, DType::int32);
    Call call = random_call(kernel, {size}, {ones, ones});
    call.buffers[1].set(size - 1, 0.0);
    check_fails(kernel, call, ir::division_by_zero);
  }
}

TEST_CASE("a zero divisor in a masked lane is no failure") {
  Sketch k({37});
  const int divisor = k.input(DType::int64, 37, i0);
  const int safe = k.cast(divisor, DType::bool_);
  k.output(k.apply(Prim::floor_div, {k.input(DType::int64, 37, i0), divisor}, safe), 37, i0, safe);
  check_kernel(k.kernel);
}

TEST_CASE("every dtype casts to every other") {
  for (const DType from : all_dtypes) {
    INFO(ir::name_of(from));
    // What a float becomes in an integer type that cannot hold it differs between processors, in eager too.
    const Array fitting = Array::of(from, {0.0, -0.0, 0.9, -0.9, 1.5, -1.5, 127.0, -128.0, 200.0, 300.0, 40000.0});
    for (const bool to_integers : {false, true}) {
      const Array values = to_integers && ir::is_floating(from) ? fitting : Array::of(from, edge_values(from));
      Sketch k({values.size()});
      const int x = k.input(from, values.size(), i0);
      for (const DType to : all_dtypes) {
        if (ir::is_integer(to) == to_integers) k.output(k.cast(x, to), values.size(), i0);
      }
      check_calls(k.kernel, {random_call(k.kernel, {}, {values})});
    }
  }
}

TEST_CASE("every half value widens exactly, and floats beside each tie round to even") {
  constexpr std::int64_t count = 1 << 16;
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    Array halves(dtype, count);
    for (std::int64_t bits = 0; bits < count; ++bits) std::memcpy(&halves.bytes[2 * bits], &bits, 2);
    Array floats(DType::float32, 3 * count);
    for (std::int64_t k = 0; k + 1 < count; ++k) {
      const double next = std::isinf(halves.real(k + 1)) ? 2 * halves.real(k) - halves.real(k - 1) : halves.real(k + 1);
      const auto tie = static_cast<float>((halves.real(k) + next) / 2);
      floats.set(3 * k, tie);
      floats.set(3 * k + 1, std::nextafter(tie, 0.0F));
      floats.set(3 * k + 2, std::nextafter(tie, 4 * tie));
    }
    Sketch k({count});
    const int widened = k.cast(k.input(dtype, count, i0), DType::float32);
    k.kernel.buffers.push_back({DType::float32, false, 3 * count});
    k.output(widened, count, i0);
    k.start_nest({3 * count});
    k.output(k.cast(k.cast(k.load(1, i0), dtype), DType::float32), 3 * count, i0);
    check_calls(k.kernel, {random_call(k.kernel, {}, {halves, floats})});
  }
}

}  // namespace fxfarm::testing
