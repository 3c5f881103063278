#include "frontend/sizes.hpp"

#include "frontend/decline.hpp"

namespace fxfarm::frontend {

using ir::Expr;
using ir::Fn;

Sizes::Sizes(const ir::Program& program)
    : symbols_(program.symbols),
      samples_(program.samples()),
      guards_(program.guards),
      assumed_(program.guards.begin(), program.guards.end()) {}

bool Sizes::equal(const Expr& a, const Expr& b) {
  if (a == b) return true;
  if (a.is_constant() && b.is_constant()) return false;
  if (never_negative(a - b - 1) || never_negative(b - a - 1)) return false;
  const bool answer = sample(a) == sample(b);
  assume(Expr::apply(answer ? Fn::eq : Fn::ne, {a, b}));
  return answer;
}

bool Sizes::at_most(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) return a.value() <= b.value();
  if (never_negative(b - a)) return true;
  if (never_negative(a - b - 1)) return false;
  const bool answer = sample(a) <= sample(b);
  assume(answer ? Expr::apply(Fn::le, {a, b}) : Expr::apply(Fn::lt, {b, a}));
  return answer;
}

std::int64_t Sizes::sample(const Expr& expr) const {
  return expr.is_constant() ? expr.value() : ir::evaluate_integer(expr, samples_);
}

bool Sizes::never_negative(const Expr& expr) const {
  const auto range = [&](const Expr& leaf) {
    return leaf.fn() == Fn::symbol ? symbols_.at(leaf.value()).range : ir::Range{};
  };
  if (ir::range_of(expr, range).lower >= 0) return true;
  // Intervals alone cannot tell that a*b - b >= 0. Counting each symbol from its lower bound cancels such terms.
  const auto start = [&](const Expr& leaf) { return std::max<std::int64_t>(range(leaf).lower, 0); };
  const Expr shifted = ir::substitute(expr, [&](const Expr& leaf) { return start(leaf) ? leaf + start(leaf) : leaf; });
  const auto shifted_range = [&](const Expr& leaf) { return start(leaf) ? ir::Range{.lower = 0} : range(leaf); };
  return ir::range_of(shifted, shifted_range).lower >= 0;
}

void Sizes::assume(Expr condition) {
  ir::each_leaf(condition, [&](const Expr& leaf) {
    if (leaf.is_symbol() && symbols_.at(leaf.value()).data_dependent) decline("a size depends on a tensor's values");
  });
  if (!condition.is_constant() && assumed_.insert(condition).second) guards_.push_back(std::move(condition));
}

}  // namespace fxfarm::frontend
