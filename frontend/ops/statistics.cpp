// Variances, norms and distances.
#include <cmath>

#include "frontend/ops.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

Arg optional_dims(const Ints& dims) { return dims.empty() ? Arg() : Arg(list_of(dims)); }

Tensor variance_gradient(Tensor g, Tensor x, const Ints& dims, double correction) {
  const Expr count = reduced_count(x, dims);
  decline_if(!less(static_cast<std::int64_t>(std::floor(correction)), count), "there are no degrees of freedom");
  const Expr factor = count.is_constant()
                          ? Expr::real(2 / (static_cast<double>(count.value()) - correction))
                          : Expr::apply(ir::Fn::truediv, {Expr::real(2), count + Expr::real(-correction)});
  const Tensor scaled_gradient = unreduced(g, x, dims) * factor;
  return scaled_gradient * (x - mean(x, dims, true));
}

enum class Spread : bool { variance, deviation };

/// Gives the variance or the standard deviation, and then the mean if that is wanted.
Tensors spread(Spread kind, bool with_mean, Tensor x, const Ints& dims, double correction, bool keepdim) {
  decline_if(std::abs(correction) > INT32_MAX || std::isnan(correction), "the correction is out of range");
  const std::string op = std::string(kind == Spread::variance ? "aten.var" : "aten.std") + (with_mean ? "_mean" : "");
  const std::vector<Type> types(with_mean ? 2 : 1, reduced_type(x, dims, keepdim, x.dtype()));
  const Tensors results = emit_all(op + ".correction", {x, optional_dims(dims), correction, keepdim}, types);
  const Tensor y = results[0];
  y.derive(x, [=](Tensor g) {
    return variance_gradient(kind == Spread::variance ? g : where(eq(y, 0), 0, g / (y * 2)), x, dims, correction);
  });
  if (with_mean) {
    results[1].derive(x, [=](Tensor g) { return expand(unreduced(g, x, dims), x.sizes()) / reduced_count(x, dims); });
  }
  return results;
}

/// Adds both of PyTorch's ways to give the correction.
template <Spread kind, bool with_mean>
void add_spread_rules(Rules& rules, std::string_view name) {
  static constexpr auto run = [](Tensor x, const Ints& dims, std::optional<double> correction, bool keepdim) {
    return spread(kind, with_mean, x, dims, correction.value_or(1), keepdim);
  };
  rules.add(name, "input, dim=None, *, correction=None, keepdim=False", run);
  rules.add(
      name, "input, dim=None, unbiased=True, keepdim=False",
      [](Tensor x, const Ints& dims, bool unbiased, bool keepdim) { return run(x, dims, unbiased ? 1 : 0, keepdim); });
  rules.add(name, "input, unbiased", [](Tensor x, bool unbiased) { return run(x, {}, unbiased ? 1 : 0, false); });
}

Tensor logsumexp(Tensor x, const Ints& dims, bool keepdim) {
  const Tensor y =
      emit("aten.logsumexp.default", {x, list_of(dims), keepdim}, reduced_type(x, dims, keepdim, floating(x.dtype())));
  return y.derive(x, [=](Tensor g) {
    const Tensor weights = exp(x - unreduced(y, x, dims));
    return unreduced(g, x, dims) * weights;
  });
}

/// `g` and `norm` broadcast against `x`.
Tensor norm_gradient(Tensor g, Tensor x, Tensor norm, double order, const Ints& dims) {
  if (order == 1) return sign(x) * g;
  if (order == 2) return g * where(eq(norm, 0), 0, x / norm);
  if (std::isinf(order)) {
    const Tensor chosen = eq(abs(x), norm) | isnan(x);
    return sign(x) * (g / sum(chosen, dims, true) * chosen);
  }
  decline_if(order < 1, "there is no gradient rule for an order below 1");
  const Tensor powers = order < 2 ? sign(x) * pow(abs(x), order - 1) : x * pow(abs(x), order - 2);
  return powers * where(eq(norm, 0), 0, g / pow(norm, order - 1));
}

Tensor norm(Tensor x, const Arg& order, const Ints& dims, bool keepdim, MaybeDType dtype) {
  return vector_norm(x, order.is_none() || order == Arg("fro") ? 2 : order.real(), dims, keepdim, dtype);
}

Tensor linalg_norm(Tensor x, std::optional<double> order, const Ints& dims, bool keepdim, MaybeDType dtype) {
  decline_if(order && reduced_dims(x, dims).size() != 1, "it is a matrix norm");
  return vector_norm(x, order.value_or(2), dims, keepdim, dtype);
}

Tensor normalize(Tensor x, double order, const Ints& dims, const Scalar& eps) {
  return x / expand(clamp_min(vector_norm(x, order, dims, true), eps), x.sizes());
}

Tensor cosine_similarity(Tensor a, Tensor b, std::int64_t dim, const Scalar& eps) {
  const DType dtype = common_dtype({a, b});
  const Shape sizes = broadcast(a.sizes(), b.sizes());
  const auto unit = [&](Tensor x) {
    x = expand(to(x, dtype), sizes);
    const Tensor length = vector_norm(x, 2, {dim}, true);
    Tensor bounded;
    {
      const NoGrad no_grad;
      bounded = clamp_min(length, eps);
    }
    bounded->edge = length->edge;  // eager clamps in place, hidden from autograd
    return x / bounded;
  };
  const Tensor first = unit(a);
  return sum(first * unit(b), {dim});
}

Tensor pairwise_distance(Tensor a, Tensor b, double order, double eps, bool keepdim) {
  return vector_norm(a - b + eps, order, {-1}, keepdim);
}

Tensor cdist(Tensor a, Tensor b, double order) {
  a = contiguous(autocast_float(a));
  b = contiguous(autocast_float(b));
  decline_if(a.rank() < 2 || a.rank() != b.rank(), "the ranks differ");
  Shape sizes = a.sizes();
  sizes.back() = b.size(-2);
  for (int d = 0; d < a.rank() - 2; ++d) decline_if(!equal(a.size(d), b.size(d)), "the batches differ");
  const Tensor y = emit("aten._cdist_forward.default", {a, b, order, Arg()}, Type::contiguous(a.dtype(), sizes));
  const auto gradient = [=](Tensor g, Tensor own, Tensor other, Tensor distances) {
    return emit("aten._cdist_backward.default", {contiguous(g), own, other, order, contiguous(distances)},
                Type::contiguous(own.dtype(), own.sizes()));
  };
  return y.derive(a, [=](Tensor g) { return gradient(g, a, b, y); }).derive(b, [=](Tensor g) {
    const Tensor turned = transpose(g, -2, -1);
    return gradient(turned, b, a, transpose(y, -2, -1));
  });
}

}  // namespace

Tensor vector_norm(Tensor x, double order, const Ints& dims, bool keepdim, MaybeDType dtype) {
  const Tensor y =
      emit("aten.linalg_vector_norm.default", {x, order, optional_dims(dims), keepdim, dtype ? Arg(*dtype) : Arg()},
           reduced_type(x, dims, keepdim, dtype.value_or(x.dtype())));
  return y.derive(x, [=](Tensor g) {
    const Tensor aligned = unreduced(g, x, dims);
    return norm_gradient(aligned, x, unreduced(y, x, dims), order, dims);
  });
}

void add_statistics_rules(Rules& rules) {
  add_spread_rules<Spread::variance, false>(rules, "var");
  add_spread_rules<Spread::deviation, false>(rules, "std");
  add_spread_rules<Spread::variance, true>(rules, "torch.var_mean");
  add_spread_rules<Spread::deviation, true>(rules, "torch.std_mean");
  rules.add("logsumexp torch._C._special.special_logsumexp", "input, dim, keepdim=False", logsumexp);
  rules.add("norm", "input, p=None, dim=None, keepdim=False, *, dtype=None", norm);
  rules.add("torch._C._linalg.linalg_vector_norm", "x, ord=2, dim=None, keepdim=False, *, dtype=None", vector_norm);
  rules.add("torch._C._linalg.linalg_norm", "input, ord=None, dim=None, keepdim=False, *, dtype=None", linalg_norm);
  rules.add("F.normalize", "input, p=2.0, dim=1, eps=1e-12, out=None", normalize);
  rules.add("torch.cosine_similarity", "x1, x2, dim=1, eps=1e-8", cosine_similarity);
  rules.add("torch.pairwise_distance", "x1, x2, p=2, eps=1e-6, keepdim=False", pairwise_distance);
  rules.add("torch.cdist", "x1, x2, p=2.0, compute_mode='use_mm_for_euclid_dist_if_necessary'", cdist);
}

}  // namespace fxfarm::frontend
