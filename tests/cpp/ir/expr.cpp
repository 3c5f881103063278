#include <catch2/catch.hpp>
#include <random>

#include "ir/checked.hpp"
#include "ir/ops.hpp"
#include "ir/target.hpp"
#include "ir/text.hpp"

using namespace fxfarm::ir;
using Catch::Contains;

namespace {

std::string simplified(const char* text) { return to_string(parse_expr(text)); }

/// An expression beside its value, which is computed without any simplification.
struct Sample {
  Expr expr;
  std::int64_t value;
};

Sample random_sample(std::mt19937& random, const std::vector<std::int64_t>& symbols, int depth) {
  const auto pick = [&](int count) { return static_cast<int>(random() % static_cast<unsigned>(count)); };
  if (depth == 0) {
    const int leaf = pick(14);
    return leaf < 3 ? Sample{Expr::symbol(leaf), symbols[leaf]} : Sample{leaf - 7, leaf - 7};
  }
  const Sample a = random_sample(random, symbols, depth - 1);
  const Sample b = random_sample(random, symbols, pick(depth));
  switch (b.value == 0 ? pick(4) : pick(8)) {
    case 0: return {a.expr + b.expr, a.value + b.value};
    case 1: return {a.expr - b.expr, a.value - b.value};
    case 2: return {a.expr * b.expr, a.value * b.value};
    case 3: return {min(a.expr, b.expr), std::min(a.value, b.value)};
    case 4:
    case 5: return {floordiv(a.expr, b.expr), floor_div(a.value, b.value)};
    default: return {mod(a.expr, b.expr), floor_mod(a.value, b.value)};
  }
}

}  // namespace

TEST_CASE("equal polynomials are equal expressions") {
  CHECK(parse_expr("(s0 + 1)*(s0 - 1)") == parse_expr("s0*s0 - 1"));
  CHECK(simplified("s1*2 + 3 + s0 - s1 - s1") == "s0 + 3");
  CHECK(simplified("floordiv(12*s0 + 4*s1 + 9, 4)") == "3*s0 + s1 + 2");
  CHECK(simplified("floordiv(floordiv(s0, 2), 3)") == "floordiv(s0, 6)");
  CHECK(simplified("mod(8*s0 + s1, 4)") == "mod(s1, 4)");
  CHECK(simplified("floordiv(6*s0*s1, 2*s1)") == "3*s0");
  CHECK(simplified("max(2, s0, 5, s0)") == "max(5, s0)");
  CHECK(simplified("lt(s0, s0 + 1)") == "1");
  CHECK(simplified("floordiv(s0, 2)*2") == "2*floordiv(s0, 2)");
}

TEST_CASE("simplifying keeps the value, and ranges contain it") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 20000; ++trial) {
    std::vector<std::int64_t> symbols(3);
    for (std::int64_t& symbol : symbols) symbol = static_cast<std::int64_t>(random() % 15) - 5;
    const Sample sample = random_sample(random, symbols, 4);
    const Range range = range_of(sample.expr, [](const Expr&) { return Range{-5, 9}; });
    if (evaluate_integer(sample.expr, symbols) != sample.value || sample.value < range.lower ||
        sample.value > range.upper || parse_expr(to_string(sample.expr)) != sample.expr) {
      FAIL(to_string(sample.expr) << " should be " << sample.value);
    }
  }
}

TEST_CASE("division rounds down") {
  CHECK(floordiv(-7, 2) == -4);
  CHECK(floordiv(7, -2) == -4);
  CHECK(mod(-7, 2) == 1);
  CHECK(mod(7, -2) == -1);
  CHECK(simplified("floordiv(1.0, 0.1)") == "9.0");
}

TEST_CASE("real arithmetic is not reordered") {
  CHECK(simplified("f0 + 1e20 - 1e20") == "add(add(f0, 1e+20), -1e+20)");
  CHECK(simplified("ceil(truediv(7, 2))") == "4");
}

TEST_CASE("bad arithmetic is an error") {
  const std::vector<std::int64_t> symbols = {INT64_MAX, 0};
  CHECK_THROWS_WITH(evaluate(parse_expr("s0 + 1"), symbols), Contains("overflows"));
  CHECK_THROWS_WITH(evaluate(parse_expr("floordiv(4, s1)"), symbols), Contains("divided by zero"));
  CHECK_THROWS_WITH(evaluate(parse_expr("s2"), symbols), Contains("s2 has no value"));
  CHECK_THROWS_WITH(floordiv(INT64_MIN, -1), Contains("overflows"));
  CHECK_THROWS_WITH(Expr::apply(Fn::mod, {1}), Contains("mod does not take 1 operands"));
  CHECK_THROWS_WITH(parse_expr("pow(pow(s0 + s1 + s2 + s3, 8), 8)"), Contains("too many terms"));
}

TEST_CASE("layouts") {
  const Graph graph = parse_graph(
      "graph(%a: float32[s0, 1, 4]{4, 99, 1}, %b: float32[2, 3, 4]{12, 1, 3}, %c: float32[2, 3]{6, 1}) { return }");
  CHECK(is_contiguous(graph.type(0)));
  CHECK(same_layout(graph.type(0), Type::contiguous(DType::int8, graph.type(0).sizes)));
  CHECK((is_dense(graph.type(1)) && !is_contiguous(graph.type(1))));
  CHECK(stride_order(graph.type(1), {}) == std::vector{0, 2, 1});
  CHECK(!is_dense(graph.type(2)));
  CHECK(graph.type(2).span() == 9);
}

TEST_CASE("type promotion follows PyTorch") {
  CHECK(promote(DType::uint8, DType::int8) == DType::int16);
  CHECK(promote(DType::float16, DType::bfloat16) == DType::float32);
  CHECK(promote(DType::int64, DType::float16) == DType::float16);
  CHECK(promote(DType::float64, DType::complex64) == DType::complex128);
  CHECK_THROWS_WITH(promote(DType::uint16, DType::int8), Contains("no common type"));

  const Graph graph = parse_graph("graph(%a: float16[2], %b: float64[], %c: int32[2], %d: bool[2]) { return }");
  CHECK(result_type(graph, ArgList{Ref{0}, Ref{1}}) == DType::float16);
  CHECK(result_type(graph, ArgList{Ref{2}, Ref{1}}) == DType::float64);
  CHECK(result_type(graph, ArgList{Ref{2}, 1.5}) == DType::float32);
  CHECK(result_type(graph, ArgList{Ref{2}, 7}) == DType::int32);
  CHECK(result_type(graph, ArgList{Ref{3}, 7}) == DType::int64);
}

TEST_CASE("a target is named as people write it, and runs the code of those that it extends") {
  CHECK(parse_target("x86-64-v4") == Target::x86_64_v4);
  CHECK_THROWS_WITH(parse_target("pentium"), Contains("x86-64-v2, x86-64-v3"));
  CHECK(runs_on(Target::x86_64_v2, Target::x86_64_v4));
  CHECK_FALSE(runs_on(Target::x86_64_v4, Target::x86_64_v3));
  CHECK_FALSE(runs_on(Target::x86_64_v2, Target::aarch64));
}
