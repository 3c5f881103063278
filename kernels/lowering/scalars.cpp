#include "kernels/lowering/scalars.hpp"

#include <algorithm>

#include "kernels/lowering/index.hpp"

namespace fxfarm::kernels {

Expr in_scalars(const Expr& expr, std::vector<Expr>& scalars) {
  if (expr.fn() <= Fn::real || (expr.is_leaf() && varies(expr))) return expr;
  const bool is_polynomial = (expr.fn() == Fn::add || expr.fn() == Fn::mul) && !expr.is_real();
  if (is_polynomial || varies(expr)) {
    std::vector<Expr> operands;
    for (const Expr& operand : expr.operands()) operands.push_back(in_scalars(operand, scalars));
    return Expr::apply(expr.fn(), std::move(operands));
  }
  const auto at = std::ranges::find(scalars, expr) - scalars.begin();
  if (at == std::ssize(scalars)) scalars.push_back(expr);
  return Expr::leaf(expr.is_real() ? Fn::fsymbol : Fn::symbol, at);
}

}  // namespace fxfarm::kernels
