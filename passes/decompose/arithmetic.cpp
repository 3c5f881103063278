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
  return {emit(c.emitter(), "aten.sub.Tensor", {c.arg("other"), c.arg("self"), c.arg("alpha")}, c.result())};
}

Results reciprocal(const Call& c) { return {1 / c.promoted("self")}; }

/// The exponents that eager does not hand to pow either.
Results power(const Call& c) {
  const DType dtype = c.result().dtype;
  require(dtype != DType::bool_ && c.arg("exponent").is_constant());
  const double exponent = c.arg("exponent").real();
  // Eager rounds each product of a bfloat16 in these two, and leaves the roots of a float16 to pow after all.
  const bool rounds_steps = dtype == DType::bfloat16 && (exponent == 3 || exponent == -2);
  require(dtype != DType::float16 || std::abs(exponent) != 0.5);
  const Tensor x = rounds_steps ? c.rounded("self") : c.promoted("self");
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
  require(c.result().dtype == DType::float32 && c.arg("self").is_constant());
  const double base = static_cast<float>(c.arg("self").real());
  require(std::isfinite(base) && base > 0 && base != 1);
  return {exp(cast(c.promoted("exponent"), DType::float64) * std::log(base))};
}

/// Dynamo writes `addcmul_` and `add_` with a tensor for their factor as this.
Results multiply_add(const Call& c) {
  require(ir::is_floating(c.result().dtype) && c.arg("a").is_value());
  return {c.promoted("a") * c.promoted("b") + c.promoted("c")};
}

Results addcmul(const Call& c) {
  require(c.result().dtype != DType::bool_);
  return {c.promoted("self") + c.promoted("tensor1") * c.promoted("value") * c.promoted("tensor2")};
}

Results addcdiv(const Call& c) {
  require(ir::is_floating(c.result().dtype));
  return {c.promoted("self") + c.promoted("tensor1") * c.promoted("value") / c.promoted("tensor2")};
}

/// Starts from the nearer end, so that the weights 0 and 1 give the ends exactly.
Results lerp(const Call& c) {
  require(ir::is_floating(c.result().dtype));
  const Tensor start = c.promoted("self");
  const Tensor end = c.promoted("end");
  Tensor weight = c.promoted("weight");
  if (weight.is_number()) weight = full(c.emitter(), ir::Type::contiguous(start.dtype(), {}), weight.arg());
  const Tensor gap = end - start;
  return {where(abs(weight) < 0.5, start + weight * gap, end - gap * (1 - weight))};
}

Tensor bounded(const Call& c, const Tensor& x, Operand operand, bool from_below) {
  if (!c.has(operand)) return x;
  require(c.result().dtype != DType::bool_);
  Tensor bound = c.promoted(operand);
  const auto* constant = bound.arg().get<double>();
  const bool may_be_nan = !bound.is_number() || (constant ? std::isnan(*constant) : bound.arg().expr().is_real());
  if (!may_be_nan) return from_below ? at_least(x, bound) : at_most(x, bound);
  if (bound.is_number()) bound = full(c.emitter(), ir::Type::contiguous(x.dtype(), {}), bound.arg());
  return binary(from_below ? "aten.maximum.default" : "aten.minimum.default", x, bound);
}

Results clamp(const Call& c) {
  require(c.has("min") || c.has("max"));
  return {bounded(c, bounded(c, c.promoted("self"), "min", true), "max", false)};
}
Results clamp_min(const Call& c) { return {bounded(c, c.promoted("self"), "min", true)}; }
Results clamp_max(const Call& c) { return {bounded(c, c.promoted("self"), "max", false)}; }

Results masked_fill(const Call& c) {
  const Tensor x = c.raw("self");
  const Tensor mask = c.raw("mask");
  require(mask.dtype() == DType::bool_);
  return {where(mask, c.raw("value").is_number() ? c.promoted("value") : cast(c.raw("value"), x.dtype()), x)};
}

Tensor truth(const Call& c, Operand operand) { return cast(c.raw(operand), DType::bool_); }
Results logical_not(const Call& c) { return {unary("aten.bitwise_not.default", truth(c, "self"))}; }
Results logical_and(const Call& c) { return {truth(c, "self") & truth(c, "other")}; }
Results logical_or(const Call& c) { return {truth(c, "self") | truth(c, "other")}; }
Results logical_xor(const Call& c) { return {unequal(truth(c, "self"), truth(c, "other"))}; }

Results is_nan(const Call& c) { return {unequal(c.raw("self"), c.raw("self"))}; }

Results is_inf(const Call& c) {
  if (!ir::is_floating(c.raw("self").dtype())) return {full(c.emitter(), c.result(), false)};
  return {equal(abs(c.raw("self")), std::numeric_limits<double>::infinity())};
}

}  // namespace

// clang-format off
const ir::OpRules<Decomposition> arithmetic(ir::OpKind::compound, {
    {"aten.rsub.Scalar", "Tensor self, Scalar other, Scalar alpha", rsub},
    {"aten.rsub.Tensor", "Tensor self, Value other, Scalar alpha", rsub},
    {"aten.reciprocal.default", "Tensor self", reciprocal},
    {"aten.pow.Tensor_Scalar", "Tensor self, Scalar exponent", power},
    {"aten.pow.Scalar", "Scalar self, Tensor exponent", power_of_number},
    {"prims.fma.default", "Value a, Value b, Value c", multiply_add},
    {"aten.addcmul.default", "Tensor self, Tensor tensor1, Tensor tensor2, Scalar value", addcmul},
    {"aten.addcdiv.default", "Tensor self, Tensor tensor1, Tensor tensor2, Scalar value", addcdiv},
    {"aten.lerp.Scalar", "Tensor self, Tensor end, Scalar weight", lerp},
    {"aten.lerp.Tensor", "Tensor self, Tensor end, Tensor weight", lerp},
    {"aten.clamp.default", "Tensor self, Scalar? min, Scalar? max", clamp},
    {"aten.clamp.Tensor", "Tensor self, Tensor? min, Tensor? max", clamp},
    {"aten.hardtanh.default", "Tensor self, Scalar min, Scalar max", clamp},
    {"aten.clamp_min.default", "Tensor self, Scalar min", clamp_min},
    {"aten.clamp_max.default", "Tensor self, Scalar max", clamp_max},
    {"aten.clamp_min.Tensor", "Tensor self, Tensor min", clamp_min},
    {"aten.clamp_max.Tensor", "Tensor self, Tensor max", clamp_max},
    {"aten.masked_fill.Scalar", "Tensor self, Tensor mask, Scalar value", masked_fill},
    {"aten.masked_fill.Tensor", "Tensor self, Value mask, Value value", masked_fill},
    {"aten.logical_not.default", "Tensor self", logical_not},
    {"aten.logical_and.default", "Tensor self, Tensor other", logical_and},
    {"aten.logical_or.default", "Tensor self, Tensor other", logical_or},
    {"aten.logical_xor.default", "Tensor self, Tensor other", logical_xor},
    {"aten.isnan.default", "Tensor self", is_nan},
    {"aten.isinf.default", "Tensor self", is_inf},
});
// clang-format on

}  // namespace fxfarm::passes::decompositions
