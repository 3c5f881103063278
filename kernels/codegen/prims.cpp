#include "kernels/codegen/prims.hpp"

#include "ir/error.hpp"
#include "kernels/codegen/math.hpp"

namespace fxfarm::kernels::codegen {
namespace {

using ir::Prim;

[[noreturn]] void reject(Prim prim, DType dtype) {
  throw ir::Error(ir::ErrorKind::invalid, "a kernel applies " + std::string(ir::name_of(prim)) + " to " +
                                              std::string(ir::name_of(dtype)) + ", which is not defined");
}

/// Whether a division that rounds down differs from one that truncates.
Value rounds_further(const Value& remainder, const Value& divisor) {
  const Value negative = remainder < 0;
  const Value opposite = negative ^ (divisor < 0);
  return opposite & ne(remainder, 0);
}

Value floor_remainder(const Value& remainder, const Value& divisor) {
  const Value moved = remainder + divisor;
  return select(rounds_further(remainder, divisor), moved, remainder);
}

Value divide_integers(Prim prim, const Value& a, const Value& b, const Value& mask) {
  const Value zero = eq(b, 0);
  if (zero.constant() != 0 && mask.constant() != 0) {
    a.builder().fail_if(mask.is_none() ? zero : zero & mask, ir::division_by_zero);
  }
  // The lowest integer over -1 traps as a zero divisor does.
  const Value negates = b.dtype() == DType::uint8 ? a.builder().constant(0, DType::bool_) : eq(b, -1);
  const Value divisor = select(zero | negates, 1, b);
  const Value remainder = a % divisor;
  if (prim == Prim::fmod) return remainder;
  if (prim == Prim::remainder) return floor_remainder(remainder, divisor);
  const Value negated = -a;
  const Value quotient = select(negates, negated, a / divisor);
  return prim == Prim::trunc_div ? quotient : quotient - convert(rounds_further(remainder, divisor), a.dtype());
}

/// As Python does it: 1.0 // 0.1 is 9, though 1.0 / 0.1 rounds to 10.
Value floor_divide_floats(const Value& a, const Value& b) {
  const Value remainder = math::fmod(a, b);
  const Value truncated = (a - remainder) / b;
  const Value nearly_whole = truncated - convert(rounds_further(remainder, b), a.dtype());
  const Value below = floor(nearly_whole);
  const Value whole = below + convert(nearly_whole - below > 0.5, a.dtype());
  const Value quotient = a / b;
  const Value signed_zero = copysign(0, quotient);
  const Value result = select(eq(nearly_whole, 0), signed_zero, whole);
  return select(eq(b, 0), quotient, result);
}

/// A count that is negative or too large shifts every bit out.
Value shift(Prim prim, const Value& a, const Value& count) {
  const int bits = 8 * ir::byte_size(a.dtype());
  const Value in_range = eq(count & -bits, 0);
  const Value bounded = select(in_range, count, bits - 1);
  if (prim == Prim::shift_right && a.dtype() != DType::uint8) return a >> bounded;
  return select(in_range, prim == Prim::shift_left ? a << bounded : a >> bounded, 0);
}

Value apply_to_floats(Prim prim, const Value& a, const Value& b) {
  switch (prim) {
    case Prim::floor: return floor(a);
    case Prim::ceil: return ceil(a);
    case Prim::trunc: return trunc(a);
    case Prim::round: return round(a);
    case Prim::sqrt: return sqrt(a);
    case Prim::rsqrt: return 1 / sqrt(a);
    case Prim::exp: return math::exp(a);
    case Prim::expm1: return math::expm1(a);
    case Prim::log: return math::log(a);
    case Prim::log1p: return math::log1p(a);
    case Prim::tanh: return math::tanh(a);
    case Prim::sigmoid: return math::sigmoid(a);
    case Prim::erf: return math::erf(a);
    case Prim::sin: return math::sin(a);
    case Prim::cos: return math::cos(a);
    case Prim::div: return a / b;
    case Prim::floor_div: return floor_divide_floats(a, b);
    case Prim::trunc_div: return trunc(a / b);
    case Prim::remainder: return floor_remainder(math::fmod(a, b), b);
    case Prim::fmod: return math::fmod(a, b);
    // A tie gives `a`, so relu keeps a negative zero, as eager's does.
    case Prim::minimum:
    case Prim::maximum: {
      const Value extreme = prim == Prim::minimum ? min(b, a) : max(b, a);
      return select(is_nan(b), b, extreme);
    }
    default: reject(prim, a.dtype());
  }
}

Value apply_to_integers(Prim prim, const Value& a, const Value& b, const Value& mask) {
  switch (prim) {
    case Prim::floor:
    case Prim::ceil:
    case Prim::trunc:
    case Prim::round: return a;
    case Prim::not_: return ~a;
    case Prim::minimum: return min(a, b);
    case Prim::maximum: return max(a, b);
    case Prim::and_: return a & b;
    case Prim::or_: return a | b;
    case Prim::xor_: return a ^ b;
    default: break;
  }
  if (a.dtype() == DType::bool_) reject(prim, a.dtype());
  switch (prim) {
    case Prim::floor_div:
    case Prim::trunc_div:
    case Prim::remainder:
    case Prim::fmod: return divide_integers(prim, a, b, mask);
    case Prim::shift_left:
    case Prim::shift_right: return shift(prim, a, b);
    default: reject(prim, a.dtype());
  }
}

Value apply_to_full_precision(Prim prim, const Value& a, const Value& b, const Value& mask) {
  const bool logical = a.dtype() == DType::bool_;
  switch (prim) {
    case Prim::neg: return -a;
    case Prim::abs: return abs(a);
    case Prim::sign: {
      const Value positive = convert(a > 0, a.dtype());
      return positive - convert(a < 0, a.dtype());
    }
    case Prim::add: return logical ? a | b : a + b;
    case Prim::sub: return a - b;
    case Prim::mul: return logical ? a & b : a * b;
    case Prim::eq: return eq(a, b);
    case Prim::ne: return ne(a, b);
    case Prim::lt: return a < b;
    case Prim::le: return a <= b;
    case Prim::gt: return a > b;
    case Prim::ge: return a >= b;
    default: return ir::is_floating(a.dtype()) ? apply_to_floats(prim, a, b) : apply_to_integers(prim, a, b, mask);
  }
}

}  // namespace

int operand_count(Prim prim) {
  if (prim == Prim::select) return 3;
  return prim < Prim::add ? 1 : 2;
}

Value apply(Prim prim, const Values& operands, const Value& mask) {
  if (prim == Prim::select) return select_stored(operands.at(0), operands.at(1), operands.at(2));
  const DType dtype = operands.at(0).dtype();
  const Value a = cast(operands[0], ir::math_type(dtype));
  const Value b = operand_count(prim) == 2 ? cast(operands.at(1), ir::math_type(dtype)) : Value();
  const Value result = apply_to_full_precision(prim, a, b, mask);
  if (result.dtype() == DType::bool_) return result;
  const bool is_arithmetic = prim == Prim::add || prim == Prim::sub || prim == Prim::mul || prim == Prim::div;
  return is_arithmetic ? cast_arithmetic(result, dtype) : cast(result, dtype);
}

}  // namespace fxfarm::kernels::codegen
