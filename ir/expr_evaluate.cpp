// The value of an expression, and bounds on it.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/checked.hpp"
#include "ir/expr.hpp"

namespace fxfarm::ir {
namespace {

double as_real(const Number& number) {
  return std::visit([](auto value) { return static_cast<double>(value); }, number);
}

Number truth(bool value) { return std::int64_t{value}; }

std::int64_t to_integer(double value) {
  if (!(value >= -0x1p63 && value < 0x1p63)) throw_overflow();
  return static_cast<std::int64_t>(value);
}

std::int64_t power(std::int64_t base, std::int64_t exponent) {
  if (exponent < 0) throw Error(ErrorKind::invalid, "a size has a negative exponent");
  std::int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 != 0) result = checked_mul(result, base);
    if (exponent > 1) base = checked_mul(base, base);
  }
  return result;
}

Number combine_reals(Fn fn, double a, double b) {
  const auto remainder = [&] {
    const double rest = std::fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
  };
  switch (fn) {
    case Fn::add: return a + b;
    case Fn::mul: return a * b;
    case Fn::min: return std::min(a, b);
    case Fn::max: return std::max(a, b);
    case Fn::floordiv: return std::nearbyint((a - remainder()) / b);
    case Fn::mod: return remainder();
    case Fn::truediv: return a / b;
    case Fn::pow: return std::pow(a, b);
    case Fn::eq: return truth(a == b);
    case Fn::ne: return truth(a != b);
    case Fn::lt: return truth(a < b);
    case Fn::le: return truth(a <= b);
    default: throw Error(ErrorKind::invalid, fmt::format("{} takes integers", name_of(fn)));
  }
}

Number combine_integers(Fn fn, std::int64_t a, std::int64_t b) {
  switch (fn) {
    case Fn::add: return checked_add(a, b);
    case Fn::mul: return checked_mul(a, b);
    case Fn::min: return std::min(a, b);
    case Fn::max: return std::max(a, b);
    case Fn::floordiv: return floor_div(a, b);
    case Fn::mod: return floor_mod(a, b);
    case Fn::pow: return power(a, b);
    case Fn::eq: return truth(a == b);
    case Fn::ne: return truth(a != b);
    case Fn::lt: return truth(a < b);
    case Fn::le: return truth(a <= b);
    case Fn::bitand_: return a & b;
    case Fn::bitor_: return a | b;
    case Fn::bitxor: return a ^ b;
    default: return combine_reals(fn, static_cast<double>(a), static_cast<double>(b));
  }
}

Number apply_unary(Fn fn, const Number& operand) {
  const double real = as_real(operand);
  const auto* integer = std::get_if<std::int64_t>(&operand);
  switch (fn) {
    case Fn::not_: return truth(real == 0);
    case Fn::abs: return integer ? Number(checked_mul(*integer, *integer < 0 ? -1 : 1)) : Number(std::abs(real));
    case Fn::floor: return integer ? *integer : to_integer(std::floor(real));
    case Fn::ceil: return integer ? *integer : to_integer(std::ceil(real));
    case Fn::trunc: return integer ? *integer : to_integer(std::trunc(real));
    case Fn::round: return integer ? *integer : to_integer(std::nearbyint(real));
    case Fn::sqrt: return std::sqrt(real);
    case Fn::log2: return std::log2(real);
    default: return real;
  }
}

Number evaluate_leaf(const Expr& leaf, std::span<const std::int64_t> symbols) {
  std::int64_t bits = leaf.value();
  if (leaf.fn() > Fn::real) {
    if (leaf.fn() > Fn::fsymbol || bits < 0 || bits >= std::ssize(symbols)) {
      throw Error(ErrorKind::invalid, fmt::format("{} has no value", to_string(leaf)));
    }
    bits = symbols[static_cast<std::size_t>(bits)];
  }
  return leaf.is_real() ? Number(std::bit_cast<double>(bits)) : Number(bits);
}

bool is_infinite(std::int64_t bound) { return bound == INT64_MIN || bound == INT64_MAX; }

Range sum_range(Range a, Range b) {
  const auto add = [](std::int64_t x, std::int64_t y, std::int64_t unbounded) {
    std::int64_t sum = 0;
    return x == unbounded || y == unbounded || __builtin_add_overflow(x, y, &sum) ? unbounded : sum;
  };
  return {add(a.lower, b.lower, INT64_MIN), add(a.upper, b.upper, INT64_MAX)};
}

Range product_range(Range a, Range b) {
  const auto mul = [](std::int64_t x, std::int64_t y) {
    std::int64_t product = 0;
    if (x == 0 || y == 0) return product;
    if (is_infinite(x) || is_infinite(y) || __builtin_mul_overflow(x, y, &product)) {
      return (x < 0) != (y < 0) ? INT64_MIN : INT64_MAX;
    }
    return product;
  };
  const auto [lower, upper] =
      std::minmax({mul(a.lower, b.lower), mul(a.lower, b.upper), mul(a.upper, b.lower), mul(a.upper, b.upper)});
  return {lower, upper};
}

Range quotient_range(Range a, Range b) {
  if (b.lower < 0) return {};
  const std::int64_t least = std::max<std::int64_t>(b.lower, 1);
  const std::int64_t most = std::max<std::int64_t>(b.upper, 1);
  return {a.lower == INT64_MIN ? INT64_MIN : floor_div(a.lower, a.lower < 0 ? least : most),
          a.upper == INT64_MAX ? INT64_MAX : floor_div(a.upper, a.upper < 0 ? most : least)};
}

Range remainder_range(Range a, Range b) {
  if (b.lower < 0) return {};
  const std::int64_t most = b.upper == INT64_MAX ? INT64_MAX : std::max<std::int64_t>(b.upper - 1, 0);
  return {0, a.lower >= 0 ? std::min(a.upper, most) : most};
}

Range combine_ranges(Fn fn, Range a, Range b) {
  switch (fn) {
    case Fn::add: return sum_range(a, b);
    case Fn::mul: return product_range(a, b);
    case Fn::min: return {std::min(a.lower, b.lower), std::min(a.upper, b.upper)};
    case Fn::max: return {std::max(a.lower, b.lower), std::max(a.upper, b.upper)};
    case Fn::floordiv: return quotient_range(a, b);
    case Fn::mod: return remainder_range(a, b);
    default: return {};
  }
}

}  // namespace

Number evaluate(const Expr& expr, std::span<const std::int64_t> symbols) {
  if (expr.is_leaf()) return evaluate_leaf(expr, symbols);
  const Fn fn = expr.fn();
  const auto& operands = expr.operands();
  const auto holds = [&](const Expr& operand) { return as_real(evaluate(operand, symbols)) != 0; };
  if (fn == Fn::and_) return truth(std::ranges::all_of(operands, holds));
  if (fn == Fn::or_) return truth(std::ranges::any_of(operands, holds));
  if (fn == Fn::where) {
    const Number chosen = evaluate(operands[holds(operands[0]) ? 1 : 2], symbols);
    return expr.is_real() ? Number(as_real(chosen)) : chosen;
  }
  Number result = evaluate(operands[0], symbols);
  if (fn >= Fn::not_) return apply_unary(fn, result);
  for (std::size_t i = 1; i < operands.size(); ++i) {
    const Number next = evaluate(operands[i], symbols);
    const auto* a = std::get_if<std::int64_t>(&result);
    const auto* b = std::get_if<std::int64_t>(&next);
    result = a && b ? combine_integers(fn, *a, *b) : combine_reals(fn, as_real(result), as_real(next));
  }
  return result;
}

std::int64_t evaluate_integer(const Expr& expr, std::span<const std::int64_t> symbols) {
  if (expr.is_constant()) return expr.value();
  const Number result = evaluate(expr, symbols);
  if (const auto* integer = std::get_if<std::int64_t>(&result)) return *integer;
  throw Error(ErrorKind::invalid, fmt::format("{} is no integer", to_string(expr)));
}

Range range_of(const Expr& expr, const std::function<Range(const Expr&)>& range_of_leaf) {
  if (expr.is_constant()) return {expr.value(), expr.value()};
  if (expr.is_real()) return {};
  if (expr.is_leaf()) return range_of_leaf(expr);
  const auto operand = [&](std::size_t i) { return range_of(expr.operands()[i], range_of_leaf); };
  switch (expr.fn()) {
    case Fn::and_:
    case Fn::or_:
    case Fn::not_:
    case Fn::eq:
    case Fn::ne:
    case Fn::lt:
    case Fn::le: return {0, 1};
    case Fn::abs: return {0, INT64_MAX};
    case Fn::where: {
      const Range a = operand(1);
      const Range b = operand(2);
      return {std::min(a.lower, b.lower), std::max(a.upper, b.upper)};
    }
    default: break;
  }
  if (expr.fn() > Fn::mod) return {};
  Range range = operand(0);
  for (std::size_t i = 1; i < expr.operands().size(); ++i) range = combine_ranges(expr.fn(), range, operand(i));
  return range;
}

}  // namespace fxfarm::ir
