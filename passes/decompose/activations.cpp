// A backward op takes the gradient first, then the input or the output of its forward op.
#include <numbers>

#include "passes/decompose/call.hpp"

namespace fxfarm::passes::decompositions {
namespace {

constexpr double inverse_sqrt2 = std::numbers::sqrt2 / 2;
constexpr double sqrt_2_over_pi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double gelu_cubic = 0.044715;

Results relu(const Call& c) {
  require(c.result().dtype != ir::DType::bool_);
  return {at_least(c.raw(0), 0)};
}

Results threshold(const Call& c) {
  const Tensor x = c.promoted(0);
  return {where(x <= c.promoted(1), c.promoted(2), x)};
}

Results threshold_backward(const Call& c) { return {where(c.promoted(1) <= c.promoted(2), 0, c.promoted(0))}; }

Results hardtanh_backward(const Call& c) {
  const Tensor x = c.real(1);
  return {where((x <= c.raw(2)) | (x >= c.raw(3)), 0, c.real(0))};
}

Results leaky_relu(const Call& c) {
  const Tensor x = c.real(0);
  return {where(x > 0, x, x * c.raw(1))};
}

Results leaky_relu_backward(const Call& c) {
  // With a negative slope, the output does not tell the input's sign.
  require(!c.arg(3).boolean() || (!c.arg(2).get<ir::Expr>() && c.arg(2).real() >= 0));
  const Tensor gradient = c.real(0);
  return {where(c.real(1) > 0, gradient, gradient * c.raw(2))};
}

bool approximates(const ir::Arg& method) {
  require(method.text() == "tanh" || method.text() == "none");
  return method.text() == "tanh";
}

Tensor gelu_tanh(const Tensor& x) { return tanh(sqrt_2_over_pi * (x + gelu_cubic * (x * x * x))); }

Results gelu(const Call& c) {
  const Tensor x = c.real(0);
  return {0.5 * x * (1 + (approximates(c.arg(1)) ? gelu_tanh(x) : erf(x * inverse_sqrt2)))};
}

Results gelu_backward(const Call& c) {
  const Tensor x = c.real(1);
  if (approximates(c.arg(2))) {
    const Tensor t = gelu_tanh(x);
    const Tensor inner_slope = sqrt_2_over_pi * (1 + 3 * gelu_cubic * (x * x));
    return {c.real(0) * (0.5 * (1 + t) + 0.5 * x * (1 - t * t) * inner_slope)};
  }
  const Tensor density = exp(x * x * -0.5) * (sqrt_2_over_pi / 2);
  return {c.real(0) * (0.5 * (1 + erf(x * inverse_sqrt2)) + x * density)};
}

Results silu(const Call& c) {
  const Tensor x = c.real(0);
  return {x * sigmoid(x)};
}

Results silu_backward(const Call& c) {
  const Tensor x = c.real(1);
  const Tensor s = sigmoid(x);
  return {c.real(0) * s * (1 + x * (1 - s))};
}

/// Eager rounds each step in float16, though not in bfloat16.
Results sigmoid_backward(const Call& c) {
  const auto operand = [&](std::size_t i) {
    return c.result().dtype == ir::DType::float16 ? c.rounded(i) : c.promoted(i);
  };
  const Tensor y = operand(1);
  return {operand(0) * (1 - y) * y};
}

Results tanh_backward(const Call& c) {
  const Tensor y = c.promoted(1);
  return {c.promoted(0) * (1 - y * y)};
}

Tensor shifted_relu6(const Tensor& x) { return at_most(at_least(x + 3, 0), 6); }

Results hardsigmoid(const Call& c) { return {shifted_relu6(c.real(0)) / 6}; }

/// Eager rounds the slope to float32 for every dtype.
Results hardsigmoid_backward(const Call& c) { return {where(abs(c.real(1)) < 3, c.real(0) * double{1.0F / 6}, 0)}; }

Results hardswish(const Call& c) {
  const Tensor x = c.real(0);
  return {x * shifted_relu6(x) / 6};
}

Results hardswish_backward(const Call& c) {
  const Tensor gradient = c.real(0);
  const Tensor x = c.real(1);
  return {where(x <= -3, 0, where(x < 3, gradient * (x / 3 + 0.5), gradient))};
}

/// (x, alpha, scale, input_scale)
Results elu(const Call& c) {
  const Tensor x = c.real(0);
  return {where(x < 0, expm1(x * c.raw(3)) * (c.number(1) * c.number(2)), x * c.raw(2))};
}

/// (gradient, alpha, scale, input_scale, is_result, x or result)
Results elu_backward(const Call& c) {
  const Tensor gradient = c.real(0);
  const Tensor x = c.real(5);
  const ir::Expr floor = c.number(1) * c.number(2);
  const Tensor slope = c.arg(4).boolean() ? x + floor : exp(x * c.raw(3)) * floor;
  return {where(x <= 0, gradient * c.raw(3) * slope, gradient * c.raw(2))};
}

/// (x, beta, threshold)
Results softplus(const Call& c) {
  const Tensor x = c.real(0);
  const Tensor scaled = x * c.raw(1);
  return {where(scaled > c.raw(2), x, log1p(exp(scaled)) / c.raw(1))};
}

Results softplus_backward(const Call& c) {
  const Tensor gradient = c.real(0);
  const Tensor scaled = c.real(1) * c.raw(2);
  const Tensor e = exp(scaled);
  return {where(scaled > c.raw(3), gradient, gradient * e / (e + 1))};
}

Results mish(const Call& c) {
  const Tensor x = c.real(0);
  return {x * tanh(log1p(exp(x)))};
}

Results dropout_backward(const Call& c) { return {c.promoted(0) * c.promoted(1) * c.raw(2)}; }

constexpr Decomposition table[] = {
    {"aten.relu.default", relu},
    {"aten.threshold.default", threshold},
    {"aten.threshold_backward.default", threshold_backward},
    {"aten.hardtanh_backward.default", hardtanh_backward},
    {"aten.leaky_relu.default", leaky_relu},
    {"aten.leaky_relu_backward.default", leaky_relu_backward},
    {"aten.gelu.default", gelu},
    {"aten.gelu_backward.default", gelu_backward},
    {"aten.silu.default", silu},
    {"aten.silu_backward.default", silu_backward},
    {"aten.sigmoid_backward.default", sigmoid_backward},
    {"aten.tanh_backward.default", tanh_backward},
    {"aten.hardsigmoid.default", hardsigmoid},
    {"aten.hardsigmoid_backward.default", hardsigmoid_backward},
    {"aten.hardswish.default", hardswish},
    {"aten.hardswish_backward.default", hardswish_backward},
    {"aten.elu.default", elu},
    {"aten.elu_backward.default", elu_backward},
    {"aten.softplus.default", softplus},
    {"aten.softplus_backward.default", softplus_backward},
    {"aten.mish.default", mish},
    {"aten.native_dropout_backward.default", dropout_backward},
};

}  // namespace

std::span<const Decomposition> activations() { return table; }

}  // namespace fxfarm::passes::decompositions
