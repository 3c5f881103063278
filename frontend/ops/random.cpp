// Random ops. Each draws from PyTorch's generator exactly as eager does.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "frontend/devices.hpp"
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

Tensor randint_like(Tensor x, const Expr& low, const Expr& high, MaybeDType wanted) {
  const DType dtype = wanted.value_or(x.dtype());
  ArgList args = with_options({x, low, high}, dtype);
  args.push_back(format_arg(Format::preserve_format));
  return drawn("aten.randint_like.low_dtype", std::move(args), like(x, dtype));
}

/// Laid out like `x`, and drawn in the order of memory as `bernoulli_` draws. The pure op goes by the indices.
Tensor bernoulli(Tensor x, double p) {
  const NoGrad no_grad;
  if (is_contiguous(x)) return drawn("aten.bernoulli.p", {x, p, Arg()}, Type::contiguous(x.dtype(), x.sizes()));
  const Shape strides = like(x, x.dtype()).strides;
  const auto stride_of = [&](std::int64_t dim) { return tracing().sizes.sample(strides[dim]); };
  Ints order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), stride_of);
  Shape sizes;
  Ints back(x.rank());
  for (const std::int64_t dim : order) {
    back[dim] = std::ssize(sizes);
    sizes.push_back(x.size(dim));
  }
  return permute(bernoulli(empty(sizes, x.dtype()), p), back);
}

/// (x, parameters…, generator). The op draws in place on a copy of `x`.
Tensor redrawn(std::string_view op, ArgList args) {
  const Tensor x = Tensor::of(args.front());
  args.emplace_back();
  return drawn(op, std::move(args), like(x, x.dtype()));
}

/// `normal_` has one method for contiguous tensors and one for the rest, and a copy would close the gaps.
Tensor normal(Tensor x, double mean, double deviation) {
  if (is_contiguous(x->object)) return redrawn("aten.normal_functional.default", {x, mean, deviation});
  decline_if(on_gpu(), "the tensor has gaps, and is on a GPU");
  return drawn("fxfarm.normal_singly.default", {x, mean, deviation}, like(x, x.dtype()));
}

Tensor all_dropped(Tensor x) { return x * scalar_tensor(0, x.dtype()); }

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
  decline_if(unbatched > 0 && x.rank() != unbatched && x.rank() != unbatched + 1, "the rank does not suit it");
  if (p == 1) return all_dropped(x);
  if (x.rank() == unbatched) return squeeze(channel_dropout<0>(unsqueeze(x, 0), p, training), 0);
  return x * (bernoulli(one_for_each_channel(x), 1 - p) / (1 - p));
}

/// Dropped elements take SELU's limit, and the result keeps the mean and variance of a standard normal input.
template <bool by_channel>
Tensor alpha_dropout(Tensor x, double p, bool training) {
  if (drops_nothing(x, p, training)) return x;
  if (p == 1) return all_dropped(x);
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

/// What eager multiplies the kept elements by: a one of the tensor's dtype, divided by their share.
double kept_factor(double p, DType dtype) {
  if (dtype == DType::float64 || on_gpu()) return 1 / (1 - p);
  const float factor = 1 / static_cast<float>(1 - p);
  if (dtype == DType::float32) return factor;
  const int shift = ir::info(dtype).digits - 1 - std::ilogb(factor);
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(factor, shift)), -shift);
  return rounded > ir::info(dtype).largest ? std::numeric_limits<double>::infinity() : rounded;
}

/// Gives the result and the mask. The gradient of the kept elements is multiplied by `factor`.
Tensors dropout_op(Tensor x, double p, double factor) {
  const Tensors results = emit_all("aten.native_dropout.default", {x, p, true},
                                   {like(x, x.dtype()), like(x, DType::bool_)}, ir::Effect::random);
  results[0].derive(x, [=](Tensor g) {
    return pointwise("aten.native_dropout_backward.default", {g, results[1], factor}, g.dtype());
  });
  return results;
}

Tensors native_dropout(Tensor x, double p, bool training) {
  decline_if(!training || p == 1 || is_empty(x), "it drops nothing or everything");
  return dropout_op(x, p, 1 / (1 - p));
}

/// Unlike `bernoulli_`, it draws in the order of the indices.
Tensor coin_flips_like(Tensor x, double p) {
  return emit("aten.bernoulli.p", {x, p, Arg()}, Type::contiguous(x.dtype(), x.sizes()), ir::Effect::random);
}

}  // namespace

Tensor dropout(Tensor x, double p, bool training) {
  if (drops_nothing(x, p, training)) return x;
  return p == 1 ? all_dropped(x) : dropout_op(x, p, kept_factor(p, x.dtype()))[0];
}

void add_random_rules(Rules& rules) {
  using Sizes = const Shape&;
  const char* dropping = "input, p=0.5, training=True, inplace=False";
  rules.add("F.dropout", dropping, dropout);
  rules.add("torch.dropout", "input, p, train", dropout).in_place("torch.dropout_");
  rules.add("torch.native_dropout", "input, p, train", native_dropout);
  rules.add("torch.feature_dropout", "input, p, train", channel_dropout<0>).in_place("torch.feature_dropout_");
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
              return normal(empty(sizes, dtype.value_or(default_dtype())), mean, deviation);
            });
  rules.add("multinomial", "input, num_samples, replacement=False", multinomial);
  rules.add("bernoulli", "input", coin_flips);
  rules.add("bernoulli", "input, p", coin_flips_like);
  const char* like_self = "input, *, dtype=None, memory_format=None";
  rules.add("torch.rand_like", like_self, [](Tensor x, MaybeDType dtype, Format format) {
    return drawn_like("aten.rand_like.default", x, dtype, format);
  });
  rules.add("torch.randn_like", like_self, [](Tensor x, MaybeDType dtype, Format format) {
    return drawn_like("aten.randn_like.default", x, dtype, format);
  });
  rules.add("", "input, p=0.5", bernoulli).in_place("method.bernoulli_");
  rules.add("", "input, mean=0, std=1", normal).in_place("method.normal_");
  rules
      .add("", "input, from=0, to=1",
           [](Tensor x, double low, double high) { return redrawn("aten.uniform.default", {x, low, high}); })
      .in_place("method.uniform_");
  rules.add("", "input, lambd=1", [](Tensor x, double rate) { return redrawn("aten.exponential.default", {x, rate}); })
      .in_place("method.exponential_");
}

}  // namespace fxfarm::frontend
