// Loads, stores and their indices.
#include <cstring>

#include "codegen/compare.hpp"

namespace fxfarm::testing {
namespace {

/// Rows of a table, chosen by indices that may count from the end.
ir::Kernel lookup_kernel(const Expr& width) {
  Sketch k({s0, width}, {}, 2);
  const int given = k.input(DType::int64, s0, i0);
  const int negative = k.apply(Prim::lt, {given, k.value(DType::int64, 0)});
  const int wrapped = k.apply(Prim::select, {negative, k.apply(Prim::add, {given, k.value(DType::int64, s1)}), given});
  k.output(k.input(DType::float32, s1 * width, k.check(wrapped, s1) * width + i1), s0 * width, i0 * width + i1);
  return k.kernel;
}

}  // namespace

TEST_CASE("no tail reads or writes past its buffer") {
  std::vector<Scalars> sizes;
  for (const std::int64_t size : {0, 1, 3, 4, 15, 16, 17, 65, 100003}) sizes.push_back({size});
  for (const DType dtype : {DType::bool_, DType::bfloat16, DType::float32, DType::float64}) {
    Sketch k({s0}, {}, 1);
    k.output(k.apply(Prim::maximum, {k.input(dtype, s0, i0), k.input(dtype, s0, s0 - 1 - i0)}), s0, i0);
    check_kernel(k.kernel, sizes);
  }
}

TEST_CASE("a strided store leaves the gaps alone") {
  for (const std::int64_t stride : {2, 3, 4, 5}) {
    const std::int64_t size = 36 * stride + 1;
    Sketch k({37});
    k.output(k.input(DType::float32, size, i0 * stride), size, i0 * stride);
    check_kernel(k.kernel);
  }
}

TEST_CASE("transposes are right at every edge, for every element size") {
  for (const DType dtype : {DType::bool_, DType::float16, DType::float32, DType::int64}) {
    Sketch k({s0, s1}, {}, 2);
    const int sum = k.apply(Prim::add, {k.input(dtype, s0 * s1, i0 + s0 * i1), k.input(dtype, s0 * s1, i0 * s1 + i1)});
    k.output(sum, s0 * s1, i0 * s1 + i1);
    k.output(sum, s0 * s1, i0 + s0 * i1);
    check_kernel(k.kernel, {{1, 1}, {16, 32}, {17, 15}, {3, 600}, {150, 131}});
  }
}

TEST_CASE("so are large ones, which go in blocks") {
  for (const auto& [rows, columns] : {std::pair{517, 1030}, {7000, 75}}) {
    Sketch k({rows, columns});
    const int size = rows * columns;
    const int x = k.input(DType::float32, size, i0 + rows * i1);
    k.output(x, size, i0 * columns + i1);
    check_kernel(k.kernel);
  }
}

TEST_CASE("padding loads zeros and touches nothing outside") {
  Sketch k({7, 9, 20});
  const auto inside = [](const Expr& position, std::int64_t size) {
    return Expr::apply(Fn::and_, {Expr::apply(Fn::le, {0, position}), Expr::apply(Fn::lt, {position, size})});
  };
  const int mask = k.value(DType::bool_, Expr::apply(Fn::and_, {inside(i0 - 1, 5), inside(i2 - 2, 17)}));
  k.output(k.input(DType::float32, 5 * 9 * 17, ((i0 - 1) * 9 + i1) * 17 + i2 - 2, mask), 1260, (i0 * 9 + i1) * 20 + i2);
  check_kernel(k.kernel);
}

TEST_CASE("a buffer can be updated in place") {
  Sketch k({s0}, {}, 1);
  const int old = k.input(DType::float32, s0, i0);
  k.store(0, k.apply(Prim::add, {old, k.real(1)}), i0);
  k.output(old, s0, i0);
  check_kernel(k.kernel, {{5}, {50001}});
}

TEST_CASE("a costly value for each channel is right in every row") {
  Sketch k({300, 100});
  const int scale = k.apply(Prim::rsqrt, {k.apply(Prim::abs, {k.input(DType::float32, 100, i1)})});
  k.output(k.apply(Prim::add, {k.input(DType::float32, 30000, 100 * i0 + i1), scale}), 30000, 100 * i0 + i1);
  check_kernel(k.kernel);
}

TEST_CASE("an index out of range fails the kernel, from any thread and even in an empty table") {
  for (const std::int64_t width : {1, 40}) {
    const ir::Kernel kernel = lookup_kernel(width);
    const std::int64_t count = 40001 / width;
    check_kernel(kernel, {{count, 8}, {0, 0}});
    for (const std::int64_t bad : {std::int64_t{8}, std::int64_t{-9}, (std::int64_t{1} << 32) + 1, INT64_MIN}) {
      Call call = random_call(kernel, {count, 8});
      call.buffers[0].set(count - 1, bad);
      check_fails(kernel, call, ir::index_out_of_range);
    }
    check_fails(kernel, random_call(kernel, {20, 0}), ir::index_out_of_range);
  }
}

TEST_CASE("a check runs though nothing uses it, but not in masked lanes") {
  const auto kernel = [](bool masked) {
    Sketch k({21});
    const int index = k.input(DType::int64, 21, i0);
    k.check(index, 8, masked ? Sketch::Mask(k.apply(Prim::ge, {index, k.value(DType::int64, 0)})) : std::nullopt);
    return k.kernel;
  };
  check_kernel(kernel(true));
  check_fails(kernel(false), random_call(kernel(false)), ir::index_out_of_range);
}

TEST_CASE("index expressions round down and keep 64 bits") {
  const Expr centred = i0 - 20;
  const Expr scaled = Expr::apply(Fn::truediv, {centred, 3});
  for (const Expr& count : {Expr(41), s0}) {
    Sketch k({count}, {}, 2);
    for (const Expr& expr :
         {floordiv(centred, 4), mod(centred, 4), floordiv(centred, 7), mod(centred, -7), floordiv(centred, s1),
          mod(i0, s1), i0 * 3000000000, floordiv(i0 * 3000000001, 7), ir::max(ir::min(centred, 5), -3),
          Expr::apply(Fn::abs, {centred}), Expr::apply(Fn::where, {Expr::apply(Fn::lt, {centred, s1}), i0, s1}),
          Expr::apply(Fn::floor, {scaled}), Expr::apply(Fn::ceil, {scaled})}) {
      k.output(k.value(DType::int64, expr), count, i0);
    }
    k.output(k.value(DType::float64, scaled), count, i0);
    check_kernel(k.kernel, {{41, 6}, {41, -6}});
  }
}

TEST_CASE("offsets past 2^32 reach their elements") {
  constexpr std::int64_t count = 17;
  constexpr std::int64_t stride = (std::int64_t{1} << 28) + 1;
  const GuardedBytes sparse((count - 1) * stride + 1, GuardedBytes::end);
  std::string expected;
  for (char k = 0; k < count; ++k) expected += sparse.data()[k * stride] = static_cast<char>('a' + k);
  for (const Expr& index : {i0 * stride, i0 * s0, mod(i0, s1) * stride}) {
    Sketch k({count}, {}, 2);
    k.output(k.input(DType::uint8, (count - 1) * stride + 1, index), count, i0);
    std::string read(count, ' ');
    Runner(k.kernel, ir::host_target()).call({sparse.data(), read.data()}, {stride, count});
    CHECK(read == expected);
  }
}

TEST_CASE("a reduction counts past 2^32") {
  constexpr std::int64_t count = (std::int64_t{1} << 32) + 5;
  Sketch k({}, {count});
  k.output(k.reduce(Reducer::sum, k.value(DType::int64, 1)), 1, 0);
  std::int64_t sum = 0;
  Runner(k.kernel, ir::host_target()).call({&sum});
  CHECK(sum == count);
}

}  // namespace fxfarm::testing
