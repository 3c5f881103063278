// Random ops. Each draws from PyTorch's generator exactly as eager does.
#include <cmath>

#include "frontend/aliasing.hpp"
#include "frontend/ops.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

Tensor drawn(std::string_view op, ArgList args, Type type) {
  const NoGrad no_grad;
  return emit(op, std::move(args), std::move(type), ir::Effect::random);
}

Tensor drawn_in_shape(std::string_view op, ArgList args, DType dtype) {
  Type type = Type::contiguous(dtype, args.back().shape());
  return drawn(op, with_options(std::move(args), dtype), std::move(type));
}

Tensor drawn_like(std::string_view op, Tensor x, MaybeDType wanted, Format format) {
  const DType dtype = wanted.value_or(x.dtype());
  ArgList args = with_options({x}, dtype);
  args.push_back(format_arg(format));
  return drawn(op, std::move(args), like(x, dtype, format));
}

Tensor randint(const Expr& low, const Expr& high, const Shape& sizes, MaybeDType dtype) {
  return drawn_in_shape("aten.randint.low", {low, high, sizes}, dtype.value_or(DType::int64));
}

Tensor randint_like(Tensor x, const Expr& low, const Expr& high, MaybeDType dtype) {
  decline_if(!is_contiguous(x), "the tensor is not contiguous");
  return randint(low, high, x.sizes(), dtype.value_or(x.dtype()));
}

Tensor bernoulli(Tensor x, double p) {
  return drawn("aten.bernoulli.p", {x, p, Arg()}, Type::contiguous(x.dtype(), x.sizes()));
}

/// Which number goes where depends on the layout, so the functional op stands for the in-place one only on plain ones.
Tensor redrawn(std::string_view op, ArgList args) {
  const Tensor x = Tensor::of(args.front());
  decline_if(!is_contiguous(x) || x.requires_grad(), "the tensor is not contiguous, or requires a gradient");
  args.emplace_back();
  return overwrite(x, drawn(op, std::move(args), Type::contiguous(x.dtype(), x.sizes())));
}

bool drops_nothing(Tensor x, double p, bool training) { return !training || p == 0 || is_empty(x); }

Tensor one_for_each_channel(Tensor x) {
  decline_if(x.rank() < 2, "the tensor has no channels");
  Shape sizes(x.rank(), 1);
  std::copy_n(x.sizes().begin(), 2, sizes.begin());
  return empty(sizes, x.dtype());
}

/// Drops whole channels. A tensor of the rank `unbatched` has them first.
template <int unbatched>
Tensor channel_dropout(Tensor x, double p, bool training) {
  if (drops_nothing(x, p, training)) return x;
  decline_if(p == 1, "all is dropped");
  decline_if(unbatched > 0 && x.rank() != unbatched && x.rank() != unbatched + 1, "the rank does not suit it");
  if (x.rank() == unbatched) return squeeze(channel_dropout<0>(unsqueeze(x, 0), p, training), 0);
  return x * (bernoulli(one_for_each_channel(x), 1 - p) / (1 - p));
}

/// Dropped elements take SELU's limit, and the result keeps the mean and variance of a standard normal input.
template <bool by_channel>
Tensor alpha_dropout(Tensor x, double p, bool training) {
  if (drops_nothing(x, p, training)) return x;
  decline_if(p == 1 || !is_contiguous(x), "all is dropped, or the tensor is not contiguous");
  constexpr double limit = 1.7580993408473766;
  const double scale = 1 / std::sqrt((limit * limit * p + 1) * (1 - p));
  const Tensor kept = bernoulli(by_channel ? one_for_each_channel(x) : x, 1 - p);
  const Tensor shift = (kept - 1) * (limit * scale) + limit * scale * p;
  return x * (kept * scale) + shift;
}

Tensor gumbel_softmax(Tensor logits, const Operand& temperature, bool hard, Ignored /*eps*/, std::int64_t dim) {
  const Type type = Type::contiguous(logits.dtype(), logits.sizes());
  const Tensor noise = -log(drawn("aten.exponential.default", {empty(type.sizes, type.dtype), 1.0, Arg()}, type));
  const Tensor soft = softmax((logits + noise) / temperature, dim);
  if (!hard) return soft;
  const Tensor best = emit("aten.argmax.default", {soft, dim, true}, reduced_type(soft, {dim}, true, DType::int64));
  const Tensor chosen = scatter(full(type.sizes, 0, type.dtype), dim, best, 1);
  return chosen - detach(soft) + soft;
}

Tensor multinomial(Tensor weights, const Expr& count, bool replacement) {
  decline_if(weights.rank() == 0, "the tensor has no dimension");
  Shape sizes = weights.sizes();
  sizes.back() = count;
  return drawn("aten.multinomial.default", {weights, count, replacement, Arg()}, Type::contiguous(DType::int64, sizes));
}

Tensor coin_flips(Tensor chances) {
  return drawn("aten.bernoulli.default", {chances, Arg()}, Type::contiguous(chances.dtype(), chances.sizes()))
      .derive(chances, zeros_like);
}

Tensor dropout_op(Tensor x, double p) {
  const Tensors results = emit_all("aten.native_dropout.default", {x, p, true},
                                   {like(x, x.dtype()), like(x, DType::bool_)}, ir::Effect::random);
  return results[0].derive(x, [=](Tensor g) {
    return pointwise("aten.native_dropout_backward.default", {g, results[1], 1 / (1 - p)}, g.dtype());
  });
}

}  // namespace

Tensor dropout(Tensor x, double p, bool training) {
  if (drops_nothing(x, p, training)) return x;
  return p == 1 ? x * scalar_tensor(0, x.dtype()) : dropout_op(x, p);
}

void add_random_rules(Rules& rules) {
  using Sizes = const Shape&;
  const char* dropping = "input, p=0.5, training=True, inplace=False";
  rules.add("F.dropout", dropping, dropout);
  rules.add("torch.dropout", "input, p, train", dropout);
  rules.add("F.dropout1d", dropping, channel_dropout<2>);
  rules.add("F.dropout2d", dropping, channel_dropout<0>);
  rules.add("F.dropout3d", dropping, channel_dropout<4>);
  rules.add("F.alpha_dropout", "input, p=0.5, training=False, inplace=False", alpha_dropout<false>);
  rules.add("F.feature_alpha_dropout", "input, p=0.5, training=False, inplace=False", alpha_dropout<true>);
  rules.add("F.gumbel_softmax", "logits, tau=1, hard=False, eps=1e-10, dim=-1", gumbel_softmax);

  rules.add("torch.rand", "*size, dtype=None", [](Sizes sizes, MaybeDType dtype) {
    return drawn_in_shape("aten.rand.default", {sizes}, dtype.value_or(default_dtype()));
  });
  rules.add("torch.randn", "*size, dtype=None", [](Sizes sizes, MaybeDType dtype) {
    return drawn_in_shape("aten.randn.default", {sizes}, dtype.value_or(default_dtype()));
  });
  rules.add("torch.randint", "low, high, size, *, dtype=None", randint);
  rules.add("torch.randint", "high, size, *, dtype=None",
            [](const Expr& high, Sizes sizes, MaybeDType dtype) { return randint(0, high, sizes, dtype); });
  rules.add("torch.randint_like", "input, low, high, *, dtype=None", randint_like);
  rules.add("torch.randint_like", "input, high, *, dtype=None",
            [](Tensor x, const Expr& high, MaybeDType dtype) { return randint_like(x, 0, high, dtype); });
  rules.add("torch.randperm", "n, *, dtype=None", [](const Expr& count, MaybeDType wanted) {
    const DType dtype = wanted.value_or(DType::int64);
    return drawn("aten.randperm.default", with_options({count}, dtype), Type::contiguous(dtype, {count}));
  });
  rules.add("torch.normal", "mean, std, size, *, dtype=None",
            [](double mean, double deviation, Sizes sizes, MaybeDType dtype) {
              return redrawn("aten.normal_functional.default",
                             {empty(sizes, dtype.value_or(default_dtype())), mean, deviation});
            });
  rules.add("multinomial", "input, num_samples, replacement=False", multinomial);
  rules.add("bernoulli", "input", coin_flips);
  const char* like_self = "input, *, dtype=None, memory_format=None";
  rules.add("torch.rand_like", like_self, [](Tensor x, MaybeDType dtype, Format format) {
    return drawn_like("aten.rand_like.default", x, dtype, format);
  });
  rules.add("torch.randn_like", like_self, [](Tensor x, MaybeDType dtype, Format format) {
    return drawn_like("aten.randn_like.default", x, dtype, format);
  });
  rules.add("method.bernoulli_", "input, p=0.5",
            [](Tensor x, double p) { return redrawn("aten.bernoulli.p", {x, p}); });
  rules.add("method.uniform_", "input, from=0, to=1",
            [](Tensor x, double low, double high) { return redrawn("aten.uniform.default", {x, low, high}); });
  rules.add("method.normal_", "input, mean=0, std=1", [](Tensor x, double mean, double deviation) {
    return redrawn("aten.normal_functional.default", {x, mean, deviation});
  });
  rules.add("method.exponential_", "input, lambd=1",
            [](Tensor x, double rate) { return redrawn("aten.exponential.default", {x, rate}); });
}

}  // namespace fxfarm::frontend
