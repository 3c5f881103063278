// Building expressions in canonical form.
#include "ir/expr.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "ir/checked.hpp"
#include "ir/error.hpp"

namespace fxfarm::ir {

struct ExprBuilder {
  static Expr leaf(Fn fn, std::int64_t value) {
    Expr expr(value);
    expr.fn_ = fn;
    return expr;
  }
  static Expr node(Fn fn, std::vector<Expr> operands) {
    Expr expr = leaf(fn, 0);
    expr.operands_ = std::move(operands);
    return expr;
  }
};

namespace {

/// Expanding a product of sums is exponential. Real sizes have a few dozen terms at most.
constexpr std::size_t max_terms = 4096;
constexpr std::int64_t max_expanded_power = 8;

struct Term {
  std::int64_t coefficient = 1;
  /// Sorted; none is a constant, a sum or a product.
  std::vector<Expr> factors;
};
using Polynomial = std::vector<Term>;

Term term_of(const Expr& expr) {
  if (expr.is_constant()) return {expr.value(), {}};
  if (expr.fn() != Fn::mul) return {1, {expr}};
  const auto& factors = expr.operands();
  if (factors.front().is_constant()) return {factors.front().value(), {factors.begin() + 1, factors.end()}};
  return {1, factors};
}

void append_terms(Polynomial& terms, const Expr& expr) {
  if (expr.fn() == Fn::add) {
    for (const Expr& operand : expr.operands()) terms.push_back(term_of(operand));
  } else if (expr != 0) {
    terms.push_back(term_of(expr));
  }
}

Polynomial polynomial_of(const Expr& expr) {
  Polynomial terms;
  append_terms(terms, expr);
  return terms;
}

Expr expr_of(Term term) {
  if (term.factors.empty()) return term.coefficient;
  if (term.coefficient != 1) term.factors.insert(term.factors.begin(), term.coefficient);
  return term.factors.size() == 1 ? term.factors.front() : ExprBuilder::node(Fn::mul, std::move(term.factors));
}

Expr expr_of(Polynomial terms) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) {
    if (a.factors.empty() != b.factors.empty()) return b.factors.empty();
    return a.factors < b.factors;
  });
  std::vector<Expr> summands;
  for (std::size_t i = 0; i < terms.size();) {
    Term term = std::move(terms[i]);
    for (++i; i < terms.size() && terms[i].factors == term.factors; ++i) {
      term.coefficient = checked_add(term.coefficient, terms[i].coefficient);
    }
    if (term.coefficient != 0) summands.push_back(expr_of(std::move(term)));
  }
  if (summands.empty()) return 0;
  return summands.size() == 1 ? summands.front() : ExprBuilder::node(Fn::add, std::move(summands));
}

Expr multiply(const Expr& a, const Expr& b) {
  const Polynomial left = polynomial_of(a);
  const Polynomial right = polynomial_of(b);
  Polynomial terms;
  std::size_t size = 0;
  for (const Term& x : left) {
    for (const Term& y : right) {
      Term& term = terms.emplace_back(Term{checked_mul(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors));
      size += 1 + term.factors.size();
      if (size > max_terms) throw Error(ErrorKind::limit, "a size expression has too many terms");
    }
  }
  return expr_of(std::move(terms));
}

std::optional<Term> divide_term(const Term& a, const Term& b) {
  if (b.coefficient == 0 || floor_mod(a.coefficient, b.coefficient) != 0) return std::nullopt;
  if (!std::ranges::includes(a.factors, b.factors)) return std::nullopt;
  Term quotient{floor_div(a.coefficient, b.coefficient), {}};
  std::ranges::set_difference(a.factors, b.factors, std::back_inserter(quotient.factors));
  return quotient;
}

/// a = quotient * b + rest.
struct Division {
  Expr quotient;
  Expr rest;
};

Division divide(const Expr& a, const Expr& b) {
  if (a == b) return {1, 0};
  if (b.fn() == Fn::add) return {0, a};
  const Term divisor = term_of(b);
  Polynomial quotient;
  Polynomial rest;
  for (Term& term : polynomial_of(a)) {
    if (auto part = divide_term(term, divisor)) {
      quotient.push_back(std::move(*part));
    } else if (term.factors.empty() && b.is_constant()) {
      quotient.push_back({floor_div(term.coefficient, b.value()), {}});
      rest.push_back({floor_mod(term.coefficient, b.value()), {}});
    } else {
      rest.push_back(std::move(term));
    }
  }
  return {expr_of(std::move(quotient)), expr_of(std::move(rest))};
}

bool is_positive_constant(const Expr& expr) { return expr.is_constant() && expr.value() > 0; }

Expr make_floordiv(const Expr& a, const Expr& b) {
  const auto [quotient, rest] = divide(a, b);
  if (rest == 0 || (rest.is_constant() && b.is_constant())) return quotient;
  if (is_positive_constant(b)) {
    if (rest.fn() == Fn::floordiv && is_positive_constant(rest.operands()[1])) {
      return quotient + floordiv(rest.operands()[0], rest.operands()[1] * b);
    }
    std::int64_t common = b.value();
    for (const Term& term : polynomial_of(rest)) common = std::gcd(common, term.coefficient % b.value());
    if (common > 1) return quotient + floordiv(divide(rest, common).quotient, b.value() / common);
  }
  return quotient + ExprBuilder::node(Fn::floordiv, {rest, b});
}

Expr make_mod(const Expr& a, const Expr& b) {
  Expr rest = divide(a, b).rest;
  if (rest == 0 || (rest.is_constant() && b.is_constant())) return rest;
  if (rest.fn() == Fn::mod && exact_quotient(rest.operands()[1], b)) return mod(rest.operands()[0], b);
  return ExprBuilder::node(Fn::mod, {rest, b});
}

/// For min, max, and and or: flattens, sorts, drops repeats and folds the constants.
Expr make_idempotent(Fn fn, const std::vector<Expr>& operands) {
  std::vector<Expr> parts;
  std::vector<Expr> constants;
  const auto take = [&](const Expr& part) { (part.is_constant() ? constants : parts).push_back(part); };
  for (const Expr& operand : operands) {
    if (operand.fn() == fn) {
      std::ranges::for_each(operand.operands(), take);
    } else {
      take(operand);
    }
  }
  if (!constants.empty()) {
    const std::int64_t folded = evaluate_integer(ExprBuilder::node(fn, std::move(constants)), {});
    const bool logical = fn == Fn::and_ || fn == Fn::or_;
    if (logical && (folded != 0) == (fn == Fn::or_)) return folded;
    if (!logical) parts.emplace_back(folded);
  }
  std::ranges::sort(parts);
  parts.erase(std::unique(parts.begin(), parts.end()), parts.end());
  return parts.size() == 1 ? parts.front() : ExprBuilder::node(fn, std::move(parts));
}

std::optional<Expr> simplify_integer(Fn fn, const std::vector<Expr>& operands) {
  const Expr& a = operands.front();
  const Expr& b = operands.back();
  switch (fn) {
    case Fn::add: {
      Polynomial terms;
      for (const Expr& operand : operands) append_terms(terms, operand);
      return expr_of(std::move(terms));
    }
    case Fn::mul: return product(operands);
    case Fn::min:
    case Fn::max:
    case Fn::and_:
    case Fn::or_: return make_idempotent(fn, operands);
    case Fn::floordiv: return make_floordiv(a, b);
    case Fn::mod: return make_mod(a, b);
    case Fn::pow:
      if (!b.is_constant() || b.value() < 0 || b.value() > max_expanded_power) return std::nullopt;
      return product(std::vector<Expr>(static_cast<std::size_t>(b.value()), a));
    case Fn::eq:
    case Fn::ne:
    case Fn::lt:
    case Fn::le: {
      if (a.is_constant() || b.is_constant()) return std::nullopt;
      const Expr gap = a - b;
      return gap.is_constant() ? std::optional(Expr::apply(fn, {gap, 0})) : std::nullopt;
    }
    case Fn::floor:
    case Fn::ceil:
    case Fn::trunc:
    case Fn::round: return a;
    default: return std::nullopt;
  }
}

bool takes(Fn fn, std::size_t count) {
  if (fn <= Fn::loaded) return false;
  if (fn <= Fn::or_) return count >= 1;
  if (fn <= Fn::bitxor) return count == 2;
  return count == (fn == Fn::where ? 3U : 1U);
}

}  // namespace

Expr Expr::leaf(Fn fn, std::int64_t value) {
  if (fn > Fn::loaded) throw Error(ErrorKind::invalid, fmt::format("{} needs operands", name_of(fn)));
  return ExprBuilder::leaf(fn, value);
}

Expr Expr::real(double value) { return leaf(Fn::real, std::bit_cast<std::int64_t>(value)); }

Expr Expr::apply(Fn fn, std::vector<Expr> operands) {
  if (!takes(fn, operands.size())) {
    throw Error(ErrorKind::invalid, fmt::format("{} does not take {} operands", name_of(fn), operands.size()));
  }
  if (std::ranges::all_of(operands, [](const Expr& operand) { return operand.fn() <= Fn::real; })) {
    const Number folded = evaluate(ExprBuilder::node(fn, std::move(operands)), {});
    const auto* integer = std::get_if<std::int64_t>(&folded);
    return integer ? Expr(*integer) : real(std::get<double>(folded));
  }
  if (fn == Fn::where && operands[0].is_constant()) return operands[operands[0].value() != 0 ? 1 : 2];
  // Floating-point arithmetic is not associative, so it stays as it was written.
  if (std::ranges::none_of(operands, &Expr::is_real)) {
    if (auto simpler = simplify_integer(fn, operands)) return std::move(*simpler);
  }
  return ExprBuilder::node(fn, std::move(operands));
}

bool Expr::is_real() const {
  using enum Fn;
  switch (fn_) {
    case real:
    case fsymbol:
    case truediv:
    case to_real:
    case sqrt:
    case log2: return true;
    case add:
    case mul:
    case min:
    case max:
    case floordiv:
    case mod:
    case pow:
    case abs: return std::ranges::any_of(operands_, &Expr::is_real);
    case where: return operands_[1].is_real() || operands_[2].is_real();
    default: return false;
  }
}

bool Expr::contains(const Expr& part) const {
  return *this == part || std::ranges::any_of(operands_, [&](const Expr& operand) { return operand.contains(part); });
}

bool Expr::operator==(const Expr& other) const {
  return fn_ == other.fn_ && value_ == other.value_ && operands_ == other.operands_;
}

std::strong_ordering Expr::operator<=>(const Expr& other) const {
  if (fn_ != other.fn_) return fn_ <=> other.fn_;
  if (value_ != other.value_) return value_ <=> other.value_;
  return operands_ <=> other.operands_;
}

Expr operator+(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) return checked_add(a.value(), b.value());
  return Expr::apply(Fn::add, {a, b});
}

Expr operator*(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) return checked_mul(a.value(), b.value());
  if (a == 1) return b;
  if (b == 1) return a;
  return a.is_real() || b.is_real() ? Expr::apply(Fn::mul, {a, b}) : multiply(a, b);
}

Expr operator-(const Expr& a) { return Expr(-1) * a; }
Expr operator-(const Expr& a, const Expr& b) { return a + -b; }

Expr product(std::span<const Expr> factors) {
  Expr result = 1;
  for (const Expr& factor : factors) result = result * factor;
  return result;
}

std::vector<Expr> terms_of(const Expr& expr) {
  if (expr.fn() == Fn::add) return expr.operands();
  return expr == 0 ? std::vector<Expr>() : std::vector<Expr>{expr};
}

std::pair<std::int64_t, Expr> factored(const Expr& term) {
  auto [coefficient, factors] = term_of(term);
  return {coefficient, expr_of(Term{1, std::move(factors)})};
}

std::optional<Expr> exact_quotient(const Expr& a, const Expr& b) {
  if (b == 0 || a.is_real() || b.is_real()) return std::nullopt;
  auto [quotient, rest] = divide(a, b);
  return rest == 0 ? std::optional(std::move(quotient)) : std::nullopt;
}

Expr substitute(const Expr& expr, const std::function<Expr(const Expr&)>& replace) {
  if (expr.is_leaf()) return replace(expr);
  std::vector<Expr> operands;
  operands.reserve(expr.operands().size());
  for (const Expr& operand : expr.operands()) operands.push_back(substitute(operand, replace));
  return operands == expr.operands() ? expr : Expr::apply(expr.fn(), std::move(operands));
}

void each_leaf(const Expr& expr, const std::function<void(const Expr&)>& visit) {
  if (expr.is_leaf()) visit(expr);
  for (const Expr& operand : expr.operands()) each_leaf(operand, visit);
}

std::size_t hash_of(const Expr& expr) {
  std::size_t hash = mix_hash(static_cast<std::size_t>(expr.fn()), static_cast<std::size_t>(expr.value()));
  for (const Expr& operand : expr.operands()) hash = mix_hash(hash, hash_of(operand));
  return hash;
}

}  // namespace fxfarm::ir
