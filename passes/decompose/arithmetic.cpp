#include <cmath>
#include <limits>

#include "passes/decompose/call.hpp"

namespace fxfarm::passes::decompositions {
namespace {

using ir::DType;

/// Each further product adds a rounding error. Up to here they stay within those of eager's pow.
constexpr int max_multiplied_power = 4;

/// Eager hands it to `sub` too, which rounds a number to the result's dtype first.
Results rsub(const Call& c) {
  require(c.result().dtype != DType::bool_);
  return {emit(c.emitter(), "aten.sub.Tensor", {c.arg(1), c.arg(0), c.arg(2)}, c.result())};
}

Results reciprocal(const Call& c) { return {1 / c.promoted(0)}; }

/// The exponents that eager does not hand to pow either.
Results power(const Call& c) {
  const DType dtype = c.result().dtype;
  require(dtype != DType::bool_ && c.arg(1).is_constant());
  const double exponent = c.arg(1).real();
  // Eager rounds each product of a bfloat16 in these two, and leaves the roots of a float16 to pow after all.
  const bool rounds_steps = dtype == DType::bfloat16 && (exponent == 3 || exponent == -2);
  require(dtype != DType::float16 || std::abs(exponent) != 0.5);
  const Tensor x = rounds_steps ? c.rounded(0) : c.promoted(0);
  if (exponent == 0) return {full(c.emitter(), c.result(), 1)};
  if (exponent >= 1 && exponent <= max_multiplied_power && exponent == std::floor(exponent)) {
    Tensor product = x;
    for (int n = 1; n < exponent; ++n) product = product * x;
    return {product};
  }
  require(ir::is_floating(dtype));
  if (exponent == 0.5) return {sqrt(x)};
  if (exponent == -0.5) return {rsqrt(x)};
  require(exponent == -1 || exponent == -2);
  return {1 / (exponent == -1 ? x : x * x)};
}

/// Such as Adam's beta ** step. In float64, the error of exp(x * log(base)) is far below what float32 holds.
Results power_of_number(const Call& c) {
  require(c.result().dtype == DType::float32 && c.arg(0).is_constant());
  const double base = static_cast<float>(c.arg(0).real());
  require(std::isfinite(base) && base > 0 && base != 1);
  return {exp(cast(c.promoted(1), DType::float64) * std::log(base))};
}

/// Dynamo writes `addcmul_` and `add_` with a tensor for their factor as this.
Results multiply_add(const Call& c) {
  require(ir::is_floating(c.result().dtype) && c.arg(0).is_value());
  return {c.promoted(0) * c.promoted(1) + c.promoted(2)};
}

Results addcmul(const Call& c) {
  require(c.result().dtype != DType::bool_);
  return {c.promoted(0) + c.promoted(1) * c.promoted(3) * c.promoted(2)};
}

Results addcdiv(const Call& c) {
  require(ir::is_floating(c.result().dtype));
  return {c.promoted(0) + c.promoted(1) * c.promoted(3) / c.promoted(2)};
}

/// Starts from the nearer end, so that the weights 0 and 1 give the ends exactly.
Results lerp(const Call& c) {
  require(ir::is_floating(c.result().dtype));
  const Tensor start = c.promoted(0);
  const Tensor end = c.promoted(1);
  Tensor weight = c.promoted(2);
  if (weight.is_number()) weight = full(c.emitter(), ir::Type::contiguous(start.dtype(), {}), weight.arg());
  const Tensor gap = end - start;
  return {where(abs(weight) < 0.5, start + weight * gap, end - gap * (1 - weight))};
}

Tensor bounded(const Call& c, const Tensor& x, std::size_t i, bool from_below) {
  if (!c.has(i)) return x;
  require(c.result().dtype != DType::bool_);
  Tensor bound = c.promoted(i);
  const auto* constant = bound.arg().get<double>();
  const bool may_be_nan = !bound.is_number() || (constant ? std::isnan(*constant) : bound.arg().expr().is_real());
  if (!may_be_nan) return from_below ? at_least(x, bound) : at_most(x, bound);
  if (bound.is_number()) bound = full(c.emitter(), ir::Type::contiguous(x.dtype(), {}), bound.arg());
  return binary(from_below ? "aten.maximum.default" : "aten.minimum.default", x, bound);
}

Results clamp(const Call& c) {
  require(c.has(1) || c.has(2));
  return {bounded(c, bounded(c, c.promoted(0), 1, true), 2, false)};
}
Results clamp_min(const Call& c) { return {bounded(c, c.promoted(0), 1, true)}; }
Results clamp_max(const Call& c) { return {bounded(c, c.promoted(0), 1, false)}; }

Results masked_fill(const Call& c) {
  const Tensor x = c.raw(0);
  const Tensor mask = c.raw(1);
  require(mask.dtype() == DType::bool_);
  return {where(mask, c.raw(2).is_number() ? c.promoted(2) : cast(c.raw(2), x.dtype()), x)};
}

Tensor truth(const Call& c, std::size_t i) { return cast(c.raw(i), DType::bool_); }
Results logical_not(const Call& c) { return {unary("aten.bitwise_not.default", truth(c, 0))}; }
Results logical_and(const Call& c) { return {truth(c, 0) & truth(c, 1)}; }
Results logical_or(const Call& c) { return {truth(c, 0) | truth(c, 1)}; }
Results logical_xor(const Call& c) { return {unequal(truth(c, 0), truth(c, 1))}; }

Results is_nan(const Call& c) { return {unequal(c.raw(0), c.raw(0))}; }

Results is_inf(const Call& c) {
  if (!ir::is_floating(c.raw(0).dtype())) return {full(c.emitter(), c.result(), false)};
  return {equal(abs(c.raw(0)), std::numeric_limits<double>::infinity())};
}

constexpr Decomposition table[] = {
    {"aten.rsub.Scalar", rsub},
    {"aten.rsub.Tensor", rsub},
    {"aten.reciprocal.default", reciprocal},
    {"aten.pow.Tensor_Scalar", power},
    {"aten.pow.Scalar", power_of_number},
    {"prims.fma.default", multiply_add},
    {"aten.addcmul.default", addcmul},
    {"aten.addcdiv.default", addcdiv},
    {"aten.lerp.Scalar", lerp},
    {"aten.lerp.Tensor", lerp},
    {"aten.clamp.default", clamp},
    {"aten.clamp.Tensor", clamp},
    {"aten.hardtanh.default", clamp},
    {"aten.clamp_min.default", clamp_min},
    {"aten.clamp_max.default", clamp_max},
    {"aten.masked_fill.Scalar", masked_fill},
    {"aten.masked_fill.Tensor", masked_fill},
    {"aten.logical_not.default", logical_not},
    {"aten.logical_and.default", logical_and},
    {"aten.logical_or.default", logical_or},
    {"aten.logical_xor.default", logical_xor},
    {"aten.isnan.default", is_nan},
    {"aten.isinf.default", is_inf},
};

}  // namespace

std::span<const Decomposition> arithmetic() { return table; }

}  // namespace fxfarm::passes::decompositions
