// Activation functions and softmax.
#include "frontend/ops.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

/// Emits aten.NAME(x, parameters…), whose gradient is aten.NAME_backward(g, x, parameters…, more…).
Tensor activation(const std::string& name, Tensor x, const ArgList& parameters = {}, const ArgList& more = {}) {
  ArgList args{x};
  args.insert(args.end(), parameters.begin(), parameters.end());
  return pointwise("aten." + name + ".default", args, x.dtype()).derive(x, [=](Tensor g) {
    ArgList backward_args{g};
    backward_args.insert(backward_args.end(), args.begin(), args.end());
    backward_args.insert(backward_args.end(), more.begin(), more.end());
    return pointwise("aten." + name + "_backward.default", std::move(backward_args), x.dtype());
  });
}

Tensor threshold_backward(Tensor g, Tensor x, const Scalar& limit) {
  return emit("aten.threshold_backward.default", {g, x, limit}, pointwise_type(x.dtype(), {&x.type(), &g.type()}));
}

Tensor threshold(Tensor x, const Scalar& limit, const Scalar& value) {
  return pointwise("aten.threshold.default", {x, limit, value}, x.dtype()).derive(x, [=](Tensor g) {
    return threshold_backward(g, x, limit);
  });
}

Tensor hardtanh(Tensor x, const Scalar& lower, const Scalar& upper) {
  return activation("hardtanh", x, {lower, upper});
}

Tensor leaky_relu(Tensor x, const Scalar& slope) { return activation("leaky_relu", x, {slope}, {false}); }

Tensor elu_backward(Tensor g, Tensor x, double alpha, double scale, double input_scale) {
  return pointwise("aten.elu_backward.default", {g, alpha, scale, input_scale, false, x}, x.dtype());
}

Tensor elu(Tensor x, double alpha, double scale, double input_scale = 1) {
  return pointwise("aten.elu.default", {x, alpha, scale, input_scale}, x.dtype()).derive(x, [=](Tensor g) {
    return elu_backward(g, x, alpha, scale, input_scale);
  });
}

Tensor selu(Tensor x) {
  constexpr double alpha = 1.6732632423543772;
  constexpr double scale = 1.0507009873554805;
  return elu(x, alpha, scale);
}

Tensor celu(Tensor x, double alpha) {
  return pointwise("aten.celu.default", {x, alpha}, x.dtype()).derive(x, [=](Tensor g) {
    return elu_backward(g, x, alpha, 1, 1.0 / static_cast<float>(alpha));  // eager rounds it so
  });
}

Tensor prelu(Tensor x, Tensor weight) {
  x = autocast_low(x);
  Shape sizes(x.rank(), 1);
  if (x.rank() > 1) sizes[1] = weight.numel();
  const Tensor slope = reshape(autocast_low(weight), sizes);
  return where(gt(x, 0), x, slope * x);
}

Tensor glu(Tensor x, std::int64_t dim) {
  const Tensors halves = chunk(to(x, ir::math_type(x.dtype())), 2, dim);
  return to(halves.at(0) * sigmoid(halves.at(1)), x.dtype());
}

Tensor softmax_op(std::string_view op, const ArgList& args, std::string_view backward_op) {
  const Tensor x = Tensor::of(args[0]);
  decline_if(!ir::is_floating(x.dtype()), "the tensor is not floating");
  const Tensor y = emit(op, args, Type::contiguous(x.dtype(), x.sizes()));
  return y.derive(x, [=](Tensor g) { return emit(backward_op, {g, y, args[1], x.dtype()}, y.type()); });
}

using Dim = std::optional<std::int64_t>;

/// Without a dimension, `torch.nn.functional` takes the one that it expects the classes in.
std::int64_t class_dim(Tensor x, Dim dim) { return dim.value_or(x.rank() == 2 || x.rank() > 3); }

}  // namespace

Tensor softmax(Tensor x, std::int64_t dim, MaybeDType dtype) {
  return softmax_op("aten._softmax.default", {to(x, dtype.value_or(x.dtype())), dim, false},
                    "aten._softmax_backward_data.default");
}

Tensor safe_softmax(Tensor x, std::int64_t dim) {
  return softmax_op("aten._safe_softmax.default", {x, dim, Arg()}, "aten._softmax_backward_data.default");
}

Tensor log_softmax(Tensor x, std::int64_t dim, MaybeDType dtype) {
  return softmax_op("aten._log_softmax.default", {to(x, dtype.value_or(x.dtype())), dim, false},
                    "aten._log_softmax_backward_data.default");
}

Tensor relu(Tensor x) {
  const Tensor y = pointwise("aten.relu.default", {x}, x.dtype());
  return y.derive(x, [=](Tensor g) { return threshold_backward(g, y, 0); });
}

Tensor log_sigmoid(Tensor x) {
  const Type type = Type::contiguous(x.dtype(), x.sizes());
  const Tensors results = emit_all("aten.log_sigmoid_forward.default", {x}, {type, type});
  return results[0].derive(x, [=](Tensor g) { return g * sigmoid(-to(x, ir::math_type(x.dtype()))); });
}

void add_activation_rules(Rules& rules) {
  using Number = const Scalar&;
  rules.add("relu F.relu", "input, inplace=False", relu);
  rules.add("F.relu6", "input, inplace=False", [](Tensor x) { return hardtanh(x, 0, 6); });
  rules.add("F.hardtanh", "input, min_val=-1.0, max_val=1.0, inplace=False", hardtanh);
  rules.add("torch.threshold F.threshold F._threshold", "input, threshold, value, inplace=False", threshold);
  rules.add("F.leaky_relu", "input, negative_slope=0.01, inplace=False", leaky_relu);
  rules.add("F.rrelu", "input, lower=0.125, upper=0.3333333333333333, training=False, inplace=False",
            [](Tensor x, double lower, double upper) { return leaky_relu(x, (lower + upper) / 2); });
  rules.add("F.gelu", "input, *, approximate='none'",
            [](Tensor x, const std::string& approximate) { return activation("gelu", x, {approximate}); });
  rules.add("F.silu", "input, inplace=False", [](Tensor x) { return activation("silu", x); });
  rules.add("F.mish", "input, inplace=False", [](Tensor x) { return activation("mish", x); });
  rules.add("F.hardswish", "input, inplace=False", [](Tensor x) { return activation("hardswish", x); });
  rules.add("F.hardsigmoid", "input, inplace=False", [](Tensor x) { return activation("hardsigmoid", x); });
  rules.add("F.softplus", "input, beta=1, threshold=20",
            [](Tensor x, Number beta, Number limit) { return activation("softplus", x, {beta, limit}); });
  rules.add("hardshrink", "input, lambd=0.5", [](Tensor x, Number gap) { return activation("hardshrink", x, {gap}); });
  rules.add("F.softshrink", "input, lambd=0.5",
            [](Tensor x, Number gap) { return activation("softshrink", x, {gap}); });
  rules.add("torch.nn.functional.elu", "input, alpha=1.0, inplace=False",
            [](Tensor x, double alpha) { return elu(x, alpha, 1); });
  rules.add("torch._C._nn.elu", "input, alpha=1, scale=1, input_scale=1", elu).in_place("torch._C._nn.elu_");
  rules.add("torch.selu F.selu", "input, inplace=False", selu);
  rules.add("torch.celu F.celu", "input, alpha=1.0, inplace=False", celu);
  rules.add("prelu", "input, weight", prelu);
  rules.add("F.logsigmoid F.log_sigmoid", "input", log_sigmoid);
  rules.add("F.softsign", "input", [](Tensor x) { return x / (abs(x) + 1); });
  rules.add("F.tanhshrink", "input", [](Tensor x) { return x - tanh(x); });
  rules.add("F.glu", "input, dim=-1", glu);

  rules.add("softmax torch._C._special.special_softmax", "input, dim, dtype=None", softmax);
  rules.add("log_softmax torch._C._special.special_log_softmax", "input, dim, dtype=None", log_softmax);
  rules.add("torch._softmax", "input, dim, half_to_float",
            [](Tensor x, std::int64_t dim, Off) { return softmax(x, dim); });
  rules.add("torch._log_softmax", "input, dim, half_to_float",
            [](Tensor x, std::int64_t dim, Off) { return log_softmax(x, dim); });
  rules.add("torch._safe_softmax", "input, dim, dtype=None", safe_softmax);
  const char* functional = "input, dim=None, _stacklevel=3, dtype=None";
  rules.add("F.softmax", functional,
            [](Tensor x, Dim dim, Ignored, MaybeDType dtype) { return softmax(x, class_dim(x, dim), dtype); });
  rules.add("F.softmin", functional,
            [](Tensor x, Dim dim, Ignored, MaybeDType dtype) { return softmax(-x, class_dim(x, dim), dtype); });
  rules.add("F.log_softmax", functional,
            [](Tensor x, Dim dim, Ignored, MaybeDType dtype) { return log_softmax(x, class_dim(x, dim), dtype); });
}

}  // namespace fxfarm::frontend
