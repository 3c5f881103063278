#include "kernels/lowering/sizes.hpp"

#include <algorithm>

#include "ir/error.hpp"

namespace fxfarm::kernels {
namespace {

/// Stands for a size of which nothing is known: large enough for vectors, too small for threads.
constexpr std::int64_t typical_size = 64;
/// Estimates stop here, so that sums and small multiples of them cannot overflow.
constexpr std::int64_t largest_estimate = std::int64_t{1} << 48;
/// Long division need not end, since terms have no strict order. Products of a few sums end well before this.
constexpr int max_division_steps = 16;

std::ptrdiff_t degree(const Expr& term) {
  if (term.fn() != Fn::mul) return term.is_constant() ? 0 : 1;
  return std::ranges::count_if(term.operands(), [](const Expr& factor) { return !factor.is_constant(); });
}

std::vector<Expr> highest_first(const Expr& sum) {
  std::vector<Expr> terms = ir::terms_of(sum);
  std::ranges::stable_sort(terms, std::greater(), degree);
  return terms;
}

}  // namespace

Sizes::Sizes(std::vector<ir::Symbol> symbols) : symbols_(std::move(symbols)) {
  for (const ir::Symbol& symbol : symbols_) {
    const std::int64_t guess = std::max(symbol.range.lower, std::min(typical_size, symbol.range.upper));
    samples_.push_back(symbol.data_dependent && symbol.sample == 0 ? guess : symbol.sample);
  }
}

bool Sizes::at_most(const Expr& a, const Expr& b) const {
  if (a.is_constant() && b.is_constant()) return a.value() <= b.value();
  const auto range = [&](const Expr& leaf) {
    return leaf.fn() == Fn::symbol ? symbols_[leaf.value()].range : ir::Range{};
  };
  const Expr gap = b - a;
  if (ir::range_of(gap, range).lower >= 0) return true;

  // Intervals cannot show s0*s1 >= s0. With each symbol counted from its least value, the negative terms cancel.
  const auto shifts = [&](const Expr& leaf) { return range(leaf).lower > 0 && range(leaf).lower < typical_size; };
  const Expr shifted =
      ir::substitute(gap, [&](const Expr& leaf) { return shifts(leaf) ? leaf + range(leaf).lower : leaf; });
  return ir::range_of(shifted, [&](const Expr& leaf) {
           return shifts(leaf) ? ir::Range{.lower = 0} : range(leaf);
         }).lower >= 0;
}

bool Sizes::data_dependent(const Expr& expr) const {
  if (expr.is_symbol()) return symbols_[expr.value()].data_dependent;
  return std::ranges::any_of(expr.operands(), [&](const Expr& operand) { return data_dependent(operand); });
}

bool Sizes::data_dependent(const ir::Type& type) const {
  const auto depends = [&](const Expr& expr) { return data_dependent(expr); };
  return std::ranges::any_of(type.sizes, depends) || std::ranges::any_of(type.strides, depends) ||
         depends(type.offset) || depends(type.value);
}

std::int64_t Sizes::estimate(const Expr& expr) const {
  try {
    const std::int64_t value = expr.is_constant() ? expr.value() : ir::evaluate_integer(expr, samples_);
    return std::clamp(value, -largest_estimate, largest_estimate);
  } catch (const ir::Error&) {
    return typical_size;  // A guess for a data-dependent symbol may well divide by zero.
  }
}

std::int64_t Sizes::elements(const ir::Type& type) const {
  double count = 1;
  for (const Expr& size : type.sizes) count *= static_cast<double>(std::max<std::int64_t>(estimate(size), 0));
  return static_cast<std::int64_t>(std::min(static_cast<double>(largest_estimate), count));
}

std::vector<int> Sizes::memory_order(const ir::Type& type) const {
  std::vector<int> order;
  for (int dim = 0; dim < type.rank(); ++dim) {
    if (type.sizes[dim] != 1) order.push_back(dim);
  }
  std::ranges::stable_sort(order, std::greater(), [&](int dim) { return estimate(type.strides[dim]); });
  return order;
}

ir::Shape Sizes::dense_like(const ir::Shape& shape, const ir::Type& model) const {
  std::vector<int> order = memory_order(model);
  for (int dim = model.rank() - 1; dim >= 0; --dim) {
    if (model.sizes[dim] == 1) order.insert(order.begin(), dim);
  }
  return ir::dense_strides(shape, order);
}

std::optional<Expr> divide(const Expr& a, const Expr& b) {
  if (b == 0) return std::nullopt;
  if (a.is_constant() && b.is_constant() && b.value() > 0) {
    return a.value() % b.value() == 0 ? std::optional<Expr>(a.value() / b.value()) : std::nullopt;
  }
  if (b.fn() != Fn::add) return a == 0 ? a : ir::exact_quotient(a, b);

  const Expr leading = highest_first(b).front();
  Expr quotient;
  Expr remainder = a;
  for (int step = 0; step < max_division_steps && remainder != 0; ++step) {
    std::optional<Expr> part;
    for (const Expr& term : highest_first(remainder)) {
      if (!part) part = ir::exact_quotient(term, leading);
    }
    if (!part) break;
    quotient = quotient + *part;
    remainder = remainder - *part * b;
  }
  return remainder == 0 ? std::optional(quotient) : std::nullopt;
}

}  // namespace fxfarm::kernels
