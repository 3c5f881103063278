// Symbolic sizes, indices and guards.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ir/reflect.hpp"

namespace fxfarm::ir {

FXFARM_ENUM(Fn,
            // Leaves.
            integer,  // `value`
            real,     // the double whose bits are `value`
            symbol,   // s<value>: an integer symbol of the program; in a kernel, a scalar argument
            fsymbol,  // f<value>: the same, holding a double
            loop,     // i<value>: a loop variable; only in kernels
            loaded,   // v<value>: the result of an integer instruction; only in kernels
            // Any number of operands.
            add, mul, min, max, and_, or_,
            // Two operands. Division and remainder round down, as in Python.
            floordiv, mod, truediv, pow, eq, ne, lt, le, bitand_, bitor_, bitxor,
            // One operand. `floor`, `ceil`, `trunc` and `round` give integers.
            not_, abs, floor, ceil, trunc, round, to_real, sqrt, log2,
            // Condition, then, else.
            where);

/// A tree in canonical form: integer sums and products are expanded and sorted, so equal polynomials compare equal.
/// Truth values are the integers 0 and 1.
class Expr {
 public:
  Expr(std::int64_t value = 0) : value_(value) {}  // NOLINT(google-explicit-constructor)
  static Expr leaf(Fn fn, std::int64_t value);
  static Expr symbol(std::int64_t index) { return leaf(Fn::symbol, index); }
  static Expr loop(std::int64_t index) { return leaf(Fn::loop, index); }
  static Expr real(double value);
  /// Simplifies by rules that hold for all values. Throws on a wrong operand count.
  static Expr apply(Fn fn, std::vector<Expr> operands);

  Fn fn() const { return fn_; }
  bool is_leaf() const { return fn_ <= Fn::loaded; }
  bool is_symbol() const { return fn_ == Fn::symbol || fn_ == Fn::fsymbol; }
  /// A leaf's constant or index.
  std::int64_t value() const { return value_; }
  const std::vector<Expr>& operands() const { return operands_; }
  bool is_constant() const { return fn_ == Fn::integer; }
  std::optional<std::int64_t> constant() const { return is_constant() ? std::optional(value_) : std::nullopt; }
  /// Whether the result is a double.
  bool is_real() const;
  /// Whether the result is a Python bool.
  bool is_truth() const {
    return fn_ == Fn::and_ || fn_ == Fn::or_ || fn_ == Fn::not_ || (fn_ >= Fn::eq && fn_ <= Fn::le);
  }
  bool contains(const Expr& part) const;

  bool operator==(const Expr& other) const;
  /// An order of structure, for sorting and maps. It says nothing about values.
  std::strong_ordering operator<=>(const Expr& other) const;

 private:
  friend struct ExprBuilder;
  Fn fn_ = Fn::integer;
  std::int64_t value_ = 0;
  std::vector<Expr> operands_;
};

using Shape = std::vector<Expr>;
using Number = std::variant<std::int64_t, double>;

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
Expr operator*(const Expr& a, const Expr& b);
inline Expr floordiv(const Expr& a, const Expr& b) { return Expr::apply(Fn::floordiv, {a, b}); }
/// For a positive `b`.
inline Expr ceil_div(const Expr& a, const Expr& b) { return floordiv(a + b - 1, b); }
inline Expr mod(const Expr& a, const Expr& b) { return Expr::apply(Fn::mod, {a, b}); }
inline Expr min(const Expr& a, const Expr& b) { return Expr::apply(Fn::min, {a, b}); }
inline Expr max(const Expr& a, const Expr& b) { return Expr::apply(Fn::max, {a, b}); }
Expr product(std::span<const Expr> factors);

/// The summands of a sum; any other expression but zero is its own only summand.
std::vector<Expr> terms_of(const Expr& expr);
/// A term as a number times the rest.
std::pair<std::int64_t, Expr> factored(const Expr& term);
/// `a / b`, if `b` is one term that divides every term of `a`, or equals `a`.
std::optional<Expr> exact_quotient(const Expr& a, const Expr& b);

/// Rebuilds `expr` with each leaf replaced by what `replace` returns for it.
Expr substitute(const Expr& expr, const std::function<Expr(const Expr& leaf)>& replace);
void each_leaf(const Expr& expr, const std::function<void(const Expr& leaf)>& visit);

/// `symbols[k]` is the value of s<k>, or the bits of f<k>. Throws on overflow, division by zero or an unknown leaf.
Number evaluate(const Expr& expr, std::span<const std::int64_t> symbols);
std::int64_t evaluate_integer(const Expr& expr, std::span<const std::int64_t> symbols);

/// Inclusive bounds. The limits of int64 stand for "unbounded".
struct Range {
  std::int64_t lower = INT64_MIN;
  std::int64_t upper = INT64_MAX;
  FXFARM_FIELDS(Range, lower, upper);
};
/// Bounds that hold whenever each variable leaf is within what `range_of_leaf` returns for it.
Range range_of(const Expr& expr, const std::function<Range(const Expr& leaf)>& range_of_leaf);

std::string to_string(const Expr& expr);
std::size_t hash_of(const Expr& expr);

}  // namespace fxfarm::ir
