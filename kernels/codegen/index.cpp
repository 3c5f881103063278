#include "kernels/codegen/index.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "ir/error.hpp"
#include "kernels/codegen/prims.hpp"

namespace fxfarm::kernels::codegen {
namespace {

using ir::Expr;
using ir::Fn;
using ir::Prim;

class ExprEmitter {
 public:
  ExprEmitter(Builder& b, const ExprFacts& facts) : b_(b), facts_(facts) {}

  Value emit(const Expr& expr) const {
    switch (expr.fn()) {
      case Fn::integer: return b_.constant(expr.value());
      case Fn::real: return reinterpret(b_.constant(expr.value()), DType::float64);
      case Fn::symbol: return b_.scalar(static_cast<int>(expr.value()));
      case Fn::fsymbol: return reinterpret(b_.scalar(static_cast<int>(expr.value())), DType::float64);
      default: break;
    }
    if (const Value known = facts_.known(expr); !known.is_none()) return known;
    if (expr.is_leaf()) throw ir::Error(ir::ErrorKind::invalid, "a kernel uses " + to_string(expr) + " out of place");
    Values operands;
    for (const Expr& operand : expr.operands()) operands.push_back(emit(operand));
    const DType dtype = working_dtype(expr, operands);
    for (std::size_t k = 0; k < operands.size(); ++k) {
      operands[k] = convert(operands[k], expr.fn() == Fn::where && k == 0 ? DType::bool_ : dtype);
    }
    return combine(expr, operands);
  }

 private:
  DType working_dtype(const Expr& expr, const Values& operands) const {
    const Fn fn = expr.fn();
    if (fn == Fn::and_ || fn == Fn::or_ || fn == Fn::not_) return DType::bool_;
    const auto is_real = [](const Value& value) { return value.dtype() == DType::float64; };
    if (expr.is_real() || std::ranges::any_of(operands, is_real)) return DType::float64;
    const auto is_narrow = [&](const Expr& part) { return narrowest_index_dtype(facts_.range(part)) == DType::int32; };
    const bool vector = std::ranges::any_of(operands, [](const Value& value) { return value.lanes() > 1; });
    const bool gains = vector || b_.can().runs_grids();
    return gains && is_narrow(expr) && std::ranges::all_of(expr.operands(), is_narrow) ? DType::int32 : DType::int64;
  }

  static Value fold(Prim prim, const Values& operands) {
    Value result = operands[0];
    for (std::size_t k = 1; k < operands.size(); ++k) result = apply(prim, {result, operands[k]});
    return result;
  }

  /// Scalars go first, so that few of the operations are on vectors.
  static Value fold_in_any_order(Prim prim, Values operands) {
    if (operands[0].dtype() != DType::float64) std::ranges::stable_sort(operands, {}, &Value::lanes);
    return fold(prim, operands);
  }

  static Value to_integer(Prim rounding, const Values& operands) {
    return operands[0].dtype() == DType::float64 ? convert(apply(rounding, operands), DType::int64) : operands[0];
  }

  Value combine(const Expr& expr, const Values& operands) const {
    switch (expr.fn()) {
      case Fn::add: return fold_in_any_order(Prim::add, operands);
      case Fn::mul: return fold_in_any_order(Prim::mul, operands);
      case Fn::min: return fold(Prim::minimum, operands);
      case Fn::max: return fold(Prim::maximum, operands);
      case Fn::and_:
      case Fn::bitand_: return fold_in_any_order(Prim::and_, operands);
      case Fn::or_:
      case Fn::bitor_: return fold_in_any_order(Prim::or_, operands);
      case Fn::bitxor: return fold(Prim::xor_, operands);
      case Fn::floordiv:
      case Fn::mod: return divide(expr, operands[0], operands[1]);
      case Fn::truediv: return apply(Prim::div, operands);
      case Fn::eq: return apply(Prim::eq, operands);
      case Fn::ne: return apply(Prim::ne, operands);
      case Fn::lt: return apply(Prim::lt, operands);
      case Fn::le: return apply(Prim::le, operands);
      case Fn::not_: return apply(Prim::not_, operands);
      case Fn::abs: return apply(Prim::abs, operands);
      case Fn::floor: return to_integer(Prim::floor, operands);
      case Fn::ceil: return to_integer(Prim::ceil, operands);
      case Fn::trunc: return to_integer(Prim::trunc, operands);
      case Fn::round: return to_integer(Prim::round, operands);
      case Fn::to_real: return operands[0];
      case Fn::sqrt: return apply(Prim::sqrt, operands);
      case Fn::where: return apply(Prim::select, operands);
      default:
        throw ir::Error(ir::ErrorKind::unsupported,
                        "a kernel cannot compute " + to_string(expr) + "; it must get it as a scalar argument");
    }
  }

  Value divide(const Expr& expr, const Value& a, const Value& b) const {
    const bool quotient = expr.fn() == Fn::floordiv;
    const Prim prim = quotient ? Prim::floor_div : Prim::remainder;
    if (a.dtype() == DType::float64) return apply(prim, {a, b});
    const std::int64_t divisor = expr.operands()[1].constant().value_or(0);
    if (divisor > 0 && std::has_single_bit(static_cast<std::uint64_t>(divisor))) {
      return quotient ? a >> std::countr_zero(static_cast<std::uint64_t>(divisor)) : a & (divisor - 1);
    }
    const auto is_negative = [&](const Expr& part) { return facts_.range(part).lower < 0; };
    if (std::ranges::any_of(expr.operands(), is_negative)) return apply(prim, {a, b}, b_.constant(0, DType::bool_));
    const DType unsigned_dtype = a.dtype() == DType::int32 ? DType::uint32 : DType::uint64;
    const Value top = convert(a, unsigned_dtype);
    const Value bottom = max(convert(b, unsigned_dtype), 1);
    return convert(quotient ? top / bottom : top % bottom, a.dtype());
  }

  Builder& b_;
  const ExprFacts& facts_;
};

}  // namespace

DType narrowest_index_dtype(ir::Range range) {
  // Lanes past the end of a loop take values somewhat outside its range.
  constexpr std::int64_t limit = std::numeric_limits<std::int32_t>::max() / 2;
  return range.lower > -limit && range.upper < limit ? DType::int32 : DType::int64;
}

Value emit_narrow_expr(Builder& b, const Expr& expr, const ExprFacts& facts) {
  return ExprEmitter(b, facts).emit(expr);
}

Value emit_expr(Builder& b, const Expr& expr, const std::function<Value(const Expr& leaf)>& variable) {
  const auto known = [&](const Expr& part) {
    const Value value = part.is_leaf() && variable ? variable(part) : Value();
    return value.is_literal() ? b.constant(value) : value;
  };
  const auto range = [](const Expr& part) { return ir::range_of(part, [](const Expr&) { return ir::Range{}; }); };
  const Value value = emit_narrow_expr(b, expr, {known, range});
  return value.dtype() == DType::float64 ? value : convert(value, DType::int64);
}

}  // namespace fxfarm::kernels::codegen
