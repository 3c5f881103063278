#include <numbers>

#include "passes/decompose/call.hpp"

namespace fxfarm::passes::decompositions {
namespace {

constexpr double inverse_sqrt2 = std::numbers::sqrt2 / 2;
constexpr double sqrt_2_over_pi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double gelu_cubic = 0.044715;

Results relu(const Call& c) {
  require(c.result().dtype != ir::DType::bool_);
  return {at_least(c.raw("self"), 0)};
}

Results threshold(const Call& c) {
  const Tensor x = c.promoted("self");
  return {where(x <= c.promoted("threshold"), c.promoted("value"), x)};
}

Results threshold_backward(const Call& c) {
  return {where(c.promoted("self") <= c.promoted("threshold"), 0, c.promoted("grad"))};
}

Results hardtanh_backward(const Call& c) {
  const Tensor x = c.real("self");
  return {where((x <= c.raw("min")) | (x >= c.raw("max")), 0, c.real("grad"))};
}

Results leaky_relu(const Call& c) {
  const Tensor x = c.real("self");
  return {where(x > 0, x, x * c.raw("negative_slope"))};
}

Results leaky_relu_backward(const Call& c) {
  // With a negative slope, the output does not tell the input's sign.
  require(!c.arg("self_is_result").boolean() ||
          (!c.arg("negative_slope").get<ir::Expr>() && c.arg("negative_slope").real() >= 0));
  const Tensor gradient = c.real("grad");
  return {where(c.real("self") > 0, gradient, gradient * c.raw("negative_slope"))};
}

bool approximates(const ir::Arg& method) {
  require(method.text() == "tanh" || method.text() == "none");
  return method.text() == "tanh";
}

Tensor gelu_tanh(const Tensor& x) { return tanh(sqrt_2_over_pi * (x + gelu_cubic * (x * x * x))); }

Results gelu(const Call& c) {
  const Tensor x = c.real("self");
  return {0.5 * x * (1 + (approximates(c.arg("approximate")) ? gelu_tanh(x) : erf(x * inverse_sqrt2)))};
}

Results gelu_backward(const Call& c) {
  const Tensor x = c.real("self");
  if (approximates(c.arg("approximate"))) {
    const Tensor t = gelu_tanh(x);
    const Tensor inner_slope = sqrt_2_over_pi * (1 + 3 * gelu_cubic * (x * x));
    return {c.real("grad") * (0.5 * (1 + t) + 0.5 * x * (1 - t * t) * inner_slope)};
  }
  const Tensor density = exp(x * x * -0.5) * (sqrt_2_over_pi / 2);
  return {c.real("grad") * (0.5 * (1 + erf(x * inverse_sqrt2)) + x * density)};
}

Results silu(const Call& c) {
  const Tensor x = c.real("self");
  return {x * sigmoid(x)};
}

Results silu_backward(const Call& c) {
  const Tensor x = c.real("self");
  const Tensor s = sigmoid(x);
  return {c.real("grad") * s * (1 + x * (1 - s))};
}

/// Eager rounds each step in float16, though not in bfloat16.
Results sigmoid_backward(const Call& c) {
  const auto read = [&](Operand operand) {
    return c.result().dtype == ir::DType::float16 ? c.rounded(operand) : c.promoted(operand);
  };
  const Tensor y = read("output");
  return {read("grad") * (1 - y) * y};
}

Results tanh_backward(const Call& c) {
  const Tensor y = c.promoted("output");
  return {c.promoted("grad") * (1 - y * y)};
}

Tensor shifted_relu6(const Tensor& x) { return at_most(at_least(x + 3, 0), 6); }

Results hardsigmoid(const Call& c) { return {shifted_relu6(c.real("self")) / 6}; }

/// Eager rounds the slope to float32 for every dtype.
Results hardsigmoid_backward(const Call& c) {
  return {where(abs(c.real("self")) < 3, c.real("grad") * double{1.0F / 6}, 0)};
}

Results hardswish(const Call& c) {
  const Tensor x = c.real("self");
  return {x * shifted_relu6(x) / 6};
}

Results hardswish_backward(const Call& c) {
  const Tensor gradient = c.real("grad");
  const Tensor x = c.real("self");
  return {where(x <= -3, 0, where(x < 3, gradient * (x / 3 + 0.5), gradient))};
}

Results elu(const Call& c) {
  const Tensor x = c.real("self");
  return {where(x < 0, expm1(x * c.raw("input_scale")) * (c.number("alpha") * c.number("scale")), x * c.raw("scale"))};
}

Results elu_backward(const Call& c) {
  const Tensor gradient = c.real("grad");
  const Tensor x = c.real("self_or_result");
  const ir::Expr floor = c.number("alpha") * c.number("scale");
  const Tensor slope = c.arg("is_result").boolean() ? x + floor : exp(x * c.raw("input_scale")) * floor;
  return {where(x <= 0, gradient * c.raw("input_scale") * slope, gradient * c.raw("scale"))};
}

Results softplus(const Call& c) {
  const Tensor x = c.real("self");
  const Tensor scaled = x * c.raw("beta");
  return {where(scaled > c.raw("threshold"), x, log1p(exp(scaled)) / c.raw("beta"))};
}

Results softplus_backward(const Call& c) {
  const Tensor gradient = c.real("grad");
  const Tensor scaled = c.real("self") * c.raw("beta");
  const Tensor e = exp(scaled);
  return {where(scaled > c.raw("threshold"), gradient, gradient * e / (e + 1))};
}

Results mish(const Call& c) {
  const Tensor x = c.real("self");
  return {x * tanh(log1p(exp(x)))};
}

Results dropout_backward(const Call& c) { return {c.promoted("grad") * c.promoted("mask") * c.raw("scale")}; }

}  // namespace

// clang-format off
const ir::OpRules<Decomposition> activations(ir::OpKind::compound, {
    {"aten.relu.default", "Tensor self", relu},
    {"aten.threshold.default", "Tensor self, Scalar threshold, Scalar value", threshold},
    {"aten.threshold_backward.default", "Tensor grad, Tensor self, Scalar threshold", threshold_backward},
    {"aten.hardtanh_backward.default", "Tensor grad, Tensor self, Scalar min, Scalar max", hardtanh_backward},
    {"aten.leaky_relu.default", "Tensor self, Scalar negative_slope", leaky_relu},
    {"aten.leaky_relu_backward.default", "Tensor grad, Tensor self, Scalar negative_slope, bool self_is_result", leaky_relu_backward},
    {"aten.gelu.default", "Tensor self, str approximate", gelu},
    {"aten.gelu_backward.default", "Tensor grad, Tensor self, str approximate", gelu_backward},
    {"aten.silu.default", "Tensor self", silu},
    {"aten.silu_backward.default", "Tensor grad, Tensor self", silu_backward},
    {"aten.sigmoid_backward.default", "Tensor grad, Tensor output", sigmoid_backward},
    {"aten.tanh_backward.default", "Tensor grad, Tensor output", tanh_backward},
    {"aten.hardsigmoid.default", "Tensor self", hardsigmoid},
    {"aten.hardsigmoid_backward.default", "Tensor grad, Tensor self", hardsigmoid_backward},
    {"aten.hardswish.default", "Tensor self", hardswish},
    {"aten.hardswish_backward.default", "Tensor grad, Tensor self", hardswish_backward},
    {"aten.elu.default", "Tensor self, Scalar alpha, Scalar scale, Scalar input_scale", elu},
    {"aten.elu_backward.default", "Tensor grad, Scalar alpha, Scalar scale, Scalar input_scale, bool is_result, Tensor self_or_result", elu_backward},
    {"aten.softplus.default", "Tensor self, Scalar beta, Scalar threshold", softplus},
    {"aten.softplus_backward.default", "Tensor grad, Tensor self, Scalar beta, Scalar threshold", softplus_backward},
    {"aten.mish.default", "Tensor self", mish},
    {"aten.native_dropout_backward.default", "Tensor grad, Tensor mask, Scalar scale", dropout_backward},
});
// clang-format on

}  // namespace fxfarm::passes::decompositions
