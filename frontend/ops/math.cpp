// Mathematical functions of one tensor.
#include <numbers>

#include "frontend/ops.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

constexpr double erf_slope = 2 * std::numbers::inv_sqrtpi;

/// The operand's gradient, from the result's gradient, the operand and the result.
using Derivative = Tensor (*)(Tensor g, Tensor x, Tensor y);

Tensor unary(std::string_view name, Tensor x, DType dtype, Derivative derivative) {
  const Tensor y = pointwise("aten." + std::string(name) + ".default", {x}, dtype);
  return y.derive(x, [=](Tensor g) { return derivative(g, x, y); });
}

/// A function that makes integers floating.
Tensor real(std::string_view name, Tensor x, Derivative derivative) {
  return unary(name, x, floating(x.dtype()), derivative);
}

Tensor step(std::string_view name, Tensor x) {
  return unary(name, x, x.dtype(), [](Tensor g, Tensor, Tensor) { return zeros_like(g); });
}

Tensor cos(Tensor x);
Tensor cosh(Tensor x);

Tensor sin(Tensor x) {
  return real("sin", x, [](Tensor g, Tensor x, Tensor) { return g * cos(x); });
}
Tensor cos(Tensor x) {
  return real("cos", x, [](Tensor g, Tensor x, Tensor) { return g * -sin(x); });
}
Tensor tan(Tensor x) {
  return real("tan", x, [](Tensor g, Tensor, Tensor y) { return g * (1 + y * y); });
}
Tensor sinh(Tensor x) {
  return real("sinh", x, [](Tensor g, Tensor x, Tensor) { return g * cosh(x); });
}
Tensor cosh(Tensor x) {
  return real("cosh", x, [](Tensor g, Tensor x, Tensor) { return g * sinh(x); });
}
Tensor asin(Tensor x) {
  return real("asin", x, [](Tensor g, Tensor x, Tensor) { return g * rsqrt(1 - x * x); });
}
Tensor acos(Tensor x) {
  return real("acos", x, [](Tensor g, Tensor x, Tensor) { return g * -rsqrt(1 - x * x); });
}
Tensor atan(Tensor x) {
  return real("atan", x, [](Tensor g, Tensor x, Tensor) { return g / (x * x + 1); });
}
Tensor asinh(Tensor x) {
  return real("asinh", x, [](Tensor g, Tensor x, Tensor) { return g * rsqrt(x * x + 1); });
}
Tensor acosh(Tensor x) {
  return real("acosh", x, [](Tensor g, Tensor x, Tensor) { return g * rsqrt(x * x - 1); });
}
Tensor atanh(Tensor x) {
  return real("atanh", x, [](Tensor g, Tensor x, Tensor) { return g / (1 - x * x); });
}
Tensor exp2(Tensor x) {
  return real("exp2", x, [](Tensor g, Tensor, Tensor y) { return g * y * std::numbers::ln2; });
}
Tensor expm1(Tensor x) {
  return real("expm1", x, [](Tensor g, Tensor, Tensor y) { return g * (y + 1); });
}
Tensor log2(Tensor x) {
  return real("log2", x, [](Tensor g, Tensor x, Tensor) { return g / (x * std::numbers::ln2); });
}
Tensor log10(Tensor x) {
  return real("log10", x, [](Tensor g, Tensor x, Tensor) { return g / (x * std::numbers::ln10); });
}
Tensor log1p(Tensor x) {
  return real("log1p", x, [](Tensor g, Tensor x, Tensor) { return g / (x + 1); });
}
Tensor erf(Tensor x) {
  return real("erf", x, [](Tensor g, Tensor x, Tensor) { return erf_slope * exp(-(x * x)) * g; });
}
Tensor erfc(Tensor x) {
  return real("erfc", x, [](Tensor g, Tensor x, Tensor) { return -erf_slope * exp(-(x * x)) * g; });
}
Tensor erfinv(Tensor x) {
  return real("erfinv", x, [](Tensor g, Tensor, Tensor y) { return exp(y * y) / erf_slope * g; });
}
Tensor frac(Tensor x) {
  return real("frac", x, [](Tensor g, Tensor, Tensor) { return g; });
}

Tensor nan_to_num(Tensor x, std::optional<double> nan, std::optional<double> above, std::optional<double> below) {
  const auto arg = [](std::optional<double> value) { return value ? Arg(*value) : Arg(); };
  return pointwise("aten.nan_to_num.default", {x, arg(nan), arg(above), arg(below)}, x.dtype())
      .derive(x, [=](Tensor g) { return g * isfinite(x); });
}

Tensor logit(Tensor x, std::optional<double> eps) {
  const Arg margin = eps ? Arg(*eps) : Arg();
  return pointwise("aten.logit.default", {x, margin}, floating(x.dtype())).derive(x, [=](Tensor g) {
    return pointwise("aten.logit_backward.default", {g, x, margin}, x.dtype());
  });
}

Tensor sinc(Tensor x) {
  return real("sinc", x, [](Tensor g, Tensor x, Tensor) {
    const Tensor angle = x * std::numbers::pi;
    const Tensor slope = angle * cos(angle);
    const Tensor numerator = slope - sin(angle);
    const Tensor denominator = x * x * std::numbers::pi;
    return where(eq(denominator, 0), 0, g * (numerator / denominator));
  });
}

}  // namespace

Tensor abs(Tensor x) {
  return unary("abs", x, x.dtype(), [](Tensor g, Tensor x, Tensor) { return g * sign(x); });
}
Tensor sign(Tensor x) { return step("sign", x); }
Tensor exp(Tensor x) {
  return real("exp", x, [](Tensor g, Tensor, Tensor y) { return g * y; });
}
Tensor log(Tensor x) {
  return real("log", x, [](Tensor g, Tensor x, Tensor) { return g / x; });
}
Tensor sqrt(Tensor x) {
  return real("sqrt", x, [](Tensor g, Tensor, Tensor y) { return g / (2 * y); });
}
Tensor rsqrt(Tensor x) {
  return real("rsqrt", x, [](Tensor g, Tensor, Tensor y) { return -0.5 * g * pow(y, 3); });
}
Tensor reciprocal(Tensor x) {
  return real("reciprocal", x, [](Tensor g, Tensor, Tensor y) { return -g * (y * y); });
}

Tensor sigmoid(Tensor x) {
  return real("sigmoid", x,
              [](Tensor g, Tensor, Tensor y) { return pointwise("aten.sigmoid_backward.default", {g, y}, y.dtype()); });
}

Tensor tanh(Tensor x) {
  return real("tanh", x,
              [](Tensor g, Tensor, Tensor y) { return pointwise("aten.tanh_backward.default", {g, y}, y.dtype()); });
}

void add_math_rules(Rules& rules) {
  using Function = Tensor (*)(Tensor);
  const auto add = [&](const std::string& name, Function function, const std::string& synonyms = "") {
    rules.add(name + " " + synonyms, "input", function).in_place(name + "_");
  };
  add("abs", abs, "absolute operator.abs builtins.abs");
  add("acos", acos, "arccos");
  add("acosh", acosh, "arccosh");
  add("asin", asin, "arcsin");
  add("asinh", asinh, "arcsinh");
  add("atan", atan, "arctan");
  add("atanh", atanh, "arctanh");
  add("ceil", [](Tensor x) { return step("ceil", x); });
  add("cos", cos);
  add("cosh", cosh);
  add("deg2rad", [](Tensor x) { return x * (std::numbers::pi / 180); });
  add("erf", erf, "torch._C._special.special_erf");
  add("erfc", erfc, "torch._C._special.special_erfc");
  add("erfinv", erfinv, "torch._C._special.special_erfinv");
  add("exp", exp);
  add("exp2", exp2);
  add("expm1", expm1, "torch._C._special.special_expm1");
  add("floor", [](Tensor x) { return step("floor", x); });
  add("frac", frac);
  add("log", log);
  add("log10", log10);
  add("log1p", log1p, "torch._C._special.special_log1p");
  add("log2", log2);
  add("rad2deg", [](Tensor x) { return x * (180 / std::numbers::pi); });
  add("reciprocal", reciprocal);
  add("round", [](Tensor x) { return step("round", x); });
  add("rsqrt", rsqrt);
  add("sigmoid", sigmoid, "F.sigmoid torch._C._special.special_expit");
  add("sign", sign, "sgn");
  add("sin", sin);
  add("sinc", sinc, "torch._C._special.special_sinc");
  add("sinh", sinh);
  add("sqrt", sqrt);
  add("tan", tan);
  add("tanh", tanh, "F.tanh");
  add("trunc", [](Tensor x) { return step("trunc", x); }, "fix");
  rules.add("nan_to_num", "input, nan=None, posinf=None, neginf=None", nan_to_num).in_place("nan_to_num_");
  rules.add("logit torch._C._special.special_logit", "input, eps=None", logit).in_place("logit_");
}

}  // namespace fxfarm::frontend
