// Pointwise arithmetic on two or more operands, which may be numbers.
#include <cmath>

#include "frontend/ops.hpp"
#include "frontend/rules.hpp"
#include "ir/ops.hpp"

namespace fxfarm::frontend {
namespace {

Tensor binary(std::string_view op, const Operand& a, const Operand& b) {
  return pointwise(op, {a, b}, common_dtype({a, b}));
}

Tensor floating_binary(std::string_view op, const Operand& a, const Operand& b) {
  return pointwise(op, {a, b}, floating(common_dtype({a, b})));
}

Tensor add(const Operand& a, const Operand& b, const Scalar& alpha) {
  if (!a.is_tensor() && b.is_tensor() && alpha.is(1)) return add(b, a, alpha);
  return pointwise("aten.add.Tensor", {a, b, alpha}, common_dtype({a, b}))
      .derive(a, unchanged)
      .derive(b, [=](Tensor g) { return scaled(g, alpha); });
}

Tensor sub(const Operand& a, const Operand& b, const Scalar& alpha) {
  const DType dtype = common_dtype({a, b});
  const Tensor y = a.is_tensor() ? pointwise("aten.sub.Tensor", {a, b, alpha}, dtype)
                                 : pointwise("aten.rsub.Scalar", {b, a, alpha}, dtype);
  return y.derive(a, unchanged).derive(b, [=](Tensor g) { return scaled(-g, alpha); });
}

Tensor divide(const Operand& a, const Operand& b, const std::optional<std::string>& rounding) {
  if (!rounding) return a / b;
  return pointwise("aten.div.Tensor_mode", {a, b, *rounding}, common_dtype({a, b}))
      .derive(a, zeros_like)
      .derive(b, zeros_like);
}

/// Python's `number / tensor` multiplies by the reciprocal, which rounds differently from `torch.div`.
Tensor python_divide(const Operand& a, const Operand& b) { return a.is_tensor() ? a / b : reciprocal(b.tensor()) * a; }

/// `torch.mul` rounds a number that comes first to the tensor's dtype. Python's `number * tensor` puts it second.
Tensor multiply(const Operand& a, const Operand& b) {
  return binary("aten.mul.Tensor", a, b).derive(a, [=](Tensor g) { return g * b; }).derive(b, [=](Tensor g) {
    return g * a;
  });
}

Tensor modulo(std::string_view op, const Operand& a, const Operand& b, const char* rounding) {
  return binary(op, a, b).derive(a, unchanged).derive(b, [=](Tensor g) { return -g * divide(a, b, rounding); });
}

Tensor remainder(const Operand& a, const Operand& b) {
  return modulo(a.is_tensor() ? overload_for("remainder", b) : "aten.remainder.Scalar_Tensor", a, b, "floor");
}

Tensor base_gradient(Tensor g, Tensor base, const Operand& exponent) {
  if (exponent.is_tensor()) return where(eq(exponent, 0), 0, g * (exponent * pow(base, exponent - 1)));
  if (exponent.is(0)) return zeros_like(base);
  return g * (pow(base, exponent.real() - 1) * exponent.real());
}

Tensor exponent_gradient(Tensor g, const Operand& base, Tensor exponent, Tensor y) {
  if (base.is_tensor()) return g * where(eq(base, 0) & ge(exponent, 0), 0, y * log(to(base.tensor(), y.dtype())));
  const Tensor slope = y * std::log(base.real());
  return g * (base.is(0) ? where(ge(exponent, 0), 0, slope) : slope);
}

Tensor addcmul(Tensor x, Tensor a, Tensor b, const Scalar& value) {
  return pointwise("aten.addcmul.default", {x, a, b, value}, common_dtype({x, a, b}))
      .derive(x, unchanged)
      .derive(a, [=](Tensor g) { return g * scaled(b, value); })
      .derive(b, [=](Tensor g) { return g * scaled(a, value); });
}

Tensor addcdiv(Tensor x, Tensor a, Tensor b, const Scalar& value) {
  return pointwise("aten.addcdiv.default", {x, a, b, value}, floating(common_dtype({x, a, b})))
      .derive(x, unchanged)
      .derive(a, [=](Tensor g) { return g * (value / b); })
      .derive(b, [=](Tensor g) { return -g * (scaled(a, value) / (b * b)); });
}

/// Dynamo writes `addcmul_`, `addcdiv_` and `add_` as this if they have a factor.
Tensor multiply_add(Tensor a, const Operand& b, Tensor c) {
  const DType dtype = common_dtype({a, b, c});
  if (!ir::is_floating(dtype)) return a * b + c;
  return pointwise("prims.fma.default", {a, b, c}, dtype)
      .derive(a, [=](Tensor g) { return g * b; })
      .derive(b, [=](Tensor g) { return g * a; })
      .derive(c, unchanged);
}

Tensor lerp(Tensor start, Tensor end, const Operand& weight) {
  return pointwise(overload_for("lerp", weight), {start, end, weight}, common_dtype({start, end, weight}))
      .derive(start, [=](Tensor g) { return weight.is_tensor() ? g * (1 - weight) : g * (1 - weight.real()); })
      .derive(end, [=](Tensor g) { return g * weight; })
      .derive(weight, [=](Tensor g) { return g * (end - start); });
}

Tensor atan2(Tensor a, Tensor b) {
  const auto slope = [=](Tensor numerator) {
    const Tensor square = a * a + b * b;
    return numerator * where(eq(square, 0), 0, reciprocal(square));
  };
  return floating_binary("aten.atan2.default", a, b)
      .derive(a, [=](Tensor g) { return slope(g * b); })
      .derive(b, [=](Tensor g) { return slope(g * -a); });
}

Tensor logaddexp(Tensor a, Tensor b) {
  return binary("aten.logaddexp.default", a, b)
      .derive(a, [=](Tensor g) { return g / (1 + exp(b - a)); })
      .derive(b, [=](Tensor g) { return g / (1 + exp(a - b)); });
}

Tensor hypot(Tensor a, Tensor b) {
  const Tensor y = binary("aten.hypot.default", a, b);
  return y.derive(a, [=](Tensor g) { return g * a / y; }).derive(b, [=](Tensor g) { return g * b / y; });
}

Tensor copysign(Tensor x, const Operand& model) {
  const Tensor y = floating_binary(overload_for("copysign", model), x, model);
  return y.derive(x, [=](Tensor g) { return g * where(eq(x, 0), 0, y / x); }).derive(model, zeros_like);
}

}  // namespace

Tensor unchanged(Tensor gradient) { return gradient; }

DType common_dtype(const ArgList& operands) {
  // Promotion sees only a tensor's dtype, and whether it has dimensions.
  ir::Graph graph;
  ArgList outline;
  for (const Arg& operand : operands) {
    if (const Tensor x = Tensor::of(operand)) {
      outline.emplace_back(ir::Ref{graph.add_value({.dtype = x.dtype(), .sizes = Shape(x.rank() > 0)})});
    } else if (!operand.is_none()) {
      outline.push_back(operand);
    }
  }
  return ir::result_type(graph, outline, default_dtype());
}

DType floating(DType dtype) { return ir::is_floating(dtype) ? dtype : default_dtype(); }

Tensor pointwise(std::string_view op, ArgList args, DType dtype) {
  std::vector<const Type*> operands;
  for (const Arg& arg : args) {
    if (arg.is_value()) operands.push_back(&Tensor::of(arg).type());
  }
  decline_if(operands.empty(), "no operand is a tensor");
  return emit(op, std::move(args), pointwise_type(dtype, operands));
}

std::string overload_for(std::string_view name, const Operand& operand) {
  decline_if(operand.is_none(), "an operand is None");
  return "aten." + std::string(name) + (operand.is_tensor() ? ".Tensor" : ".Scalar");
}

Tensor operator+(const Operand& a, const Operand& b) { return add(a, b, 1); }

Tensor operator-(const Operand& a, const Operand& b) { return sub(a, b, 1); }

Tensor operator*(const Operand& a, const Operand& b) { return a.is_tensor() ? multiply(a, b) : multiply(b, a); }

Tensor operator/(const Operand& a, const Operand& b) {
  return floating_binary("aten.div.Tensor", a, b).derive(a, [=](Tensor g) { return g / b; }).derive(b, [=](Tensor g) {
    return -g * (a / b / b);
  });
}

Tensor operator-(Tensor x) {
  return pointwise("aten.neg.default", {x}, x.dtype()).derive(x, [](Tensor g) { return -g; });
}

Tensor scaled(Tensor x, const Operand& factor) { return factor.is(1) ? x : x * factor; }

Tensor pow(const Operand& base, const Operand& exponent) {
  const char* op = !base.is_tensor()      ? "aten.pow.Scalar"
                   : exponent.is_tensor() ? "aten.pow.Tensor_Tensor"
                                          : "aten.pow.Tensor_Scalar";
  const DType dtype = common_dtype({base, exponent});
  const Tensor y = base.is_tensor() ? pointwise(op, {base, exponent}, dtype)
                                    : emit(op, {base, exponent}, Type::contiguous(dtype, exponent.tensor().sizes()));
  return y.derive(base, [=](Tensor g) { return base_gradient(g, base.tensor(), exponent); })
      .derive(exponent, [=](Tensor g) { return exponent_gradient(g, base, exponent.tensor(), y); });
}

Tensor xlogy(Tensor x, Tensor y) {
  return floating_binary("aten.xlogy.Tensor", x, y)
      .derive(x, [=](Tensor g) { return masked_fill(xlogy(g, y), eq(x, 0) & le(y, 0), 0); })
      .derive(y, [=](Tensor g) { return g * x / y; });
}

void add_arithmetic_rules(Rules& rules) {
  using In = const Operand&;
  rules.add("add operator.add", "input, other, *, alpha=1", add).in_place("add_ operator.iadd");
  rules.add("sub subtract operator.sub", "input, other, *, alpha=1", sub).in_place("sub_ subtract_ operator.isub");
  rules.add("torch.rsub", "input, other, *, alpha=1",
            [](Tensor a, In b, const Scalar& alpha) { return sub(b, a, alpha); });
  rules.add("mul multiply", "input, other", multiply).in_place("mul_ multiply_");
  rules.add("operator.mul", "input, other", [](In a, In b) { return a * b; }).in_place("operator.imul");
  rules.add("div divide true_divide", "input, other, *, rounding_mode=None", divide)
      .in_place("div_ divide_ true_divide_ operator.itruediv");
  rules.add("operator.truediv", "input, other", python_divide);
  rules
      .add("floor_divide operator.floordiv", "input, other",
           [](In a, In b) { return binary("aten.floor_divide.default", a, b); })
      .in_place("floor_divide_ operator.ifloordiv");
  rules.add("remainder operator.mod", "input, other", remainder).in_place("remainder_ operator.imod");
  rules.add("fmod", "input, other", [](Tensor a, In b) { return modulo(overload_for("fmod", b), a, b, "trunc"); })
      .in_place("fmod_");
  rules.add("neg negative operator.neg", "input", [](Tensor x) { return -x; }).in_place("neg_ negative_");
  rules.add("positive operator.pos", "input", unchanged);
  rules.add("pow operator.pow", "input, exponent", pow).in_place("pow_ operator.ipow");
  rules.add("square", "input", [](Tensor x) { return pow(x, 2); }).in_place("square_");
  rules.add("addcmul", "input, tensor1, tensor2, *, value=1", addcmul).in_place("addcmul_");
  rules.add("addcdiv", "input, tensor1, tensor2, *, value=1", addcdiv).in_place("addcdiv_");
  rules.add("prims.fma.default", "a, b, c", multiply_add);
  rules.add("lerp", "input, end, weight", lerp).in_place("lerp_");
  rules.add("atan2 arctan2", "input, other", atan2).in_place("atan2_");
  rules.add("logaddexp", "input, other", logaddexp);
  rules.add("hypot", "input, other", hypot).in_place("hypot_");
  rules.add("xlogy", "input, other", xlogy).in_place("xlogy_");
  rules.add("copysign", "input, other", copysign).in_place("copysign_");
}

}  // namespace fxfarm::frontend
