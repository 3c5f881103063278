// Layer, group and batch norm. They differ in the dimensions that they average over and in where the weights lie.
#include "passes/decompose/call.hpp"

namespace fxfarm::passes::decompositions {
namespace {

/// Stands for a result that is not wanted.
const Tensor unwanted = 0;

struct Moments {
  Tensor mean;
  Tensor centred;
  Tensor variance;
};

/// In two sweeps: the mean of squares less the squared mean would cancel. The variance may be wider than `x`.
Moments moments(const Tensor& x, const Dims& dims, std::optional<ir::DType> variance_dtype = {}) {
  const Tensor centre = centre_of(x, dims);
  const Tensor centred = x - centre;
  const Tensor deviation = cast(centred, variance_dtype.value_or(x.dtype()));
  return {centre, centred, mean(deviation * deviation, dims, Keep::dims)};
}

/// Argument `i`, in the dtype that `x` is computed in and in the given shape.
Tensor parameter(const Call& c, std::size_t i, const Tensor& x, const ir::Shape& sizes) {
  return view(cast(c.raw(i), x.dtype()), sizes);
}

Tensor times_parameter(const Call& c, std::size_t i, const Tensor& x, const ir::Shape& sizes) {
  return c.has(i) ? x * parameter(c, i, x, sizes) : x;
}

Tensor plus_parameter(const Call& c, std::size_t i, const Tensor& x, const ir::Shape& sizes) {
  return c.has(i) ? x + parameter(c, i, x, sizes) : x;
}

/// The gradient of (x - mean) * rstd, from that of its result.
Tensor standardise_backward(const Tensor& gradient, const Tensor& standardised, const Tensor& rstd, const Dims& dims) {
  const Tensor slope = mean(gradient * standardised, dims, Keep::dims);
  return (gradient - mean(gradient, dims, Keep::dims) - standardised * slope) * rstd;
}

ir::Shape with_ones(ir::Shape sizes, const Dims& dims) {
  for (const int d : dims) sizes[d] = 1;
  return sizes;
}

Dims layer_dims(const Tensor& x, const ir::Arg& normalised_shape) {
  const auto count = static_cast<int>(normalised_shape.list().size());
  require(count >= 1 && count <= x.rank());
  return ir::dim_range(x.rank() - count, x.rank());
}

/// (x, shape, weight, bias, eps) -> result, mean, rstd
Results layer_norm(const Call& c) {
  const Tensor x = c.real(0);
  const ir::Shape row = c.arg(1).shape();
  const Moments m = moments(x, layer_dims(x, c.arg(1)));
  const Tensor rstd = rsqrt(m.variance + c.raw(4));
  return {plus_parameter(c, 3, times_parameter(c, 2, m.centred * rstd, row), row), m.mean, rstd};
}

/// (gradient, x, shape, mean, rstd, weight, bias, mask) -> gradients of x, weight and bias
Results layer_norm_backward(const Call& c) {
  const Tensor x = c.real(1);
  const Tensor gradient = cast(c.raw(0), x.dtype());
  const Dims dims = layer_dims(x, c.arg(2));
  const Dims outer = ir::dim_range(0, dims.front());
  const ir::Shape column = with_ones(x.sizes(), dims);
  const Tensor rstd = parameter(c, 4, x, column);
  const Tensor standardised = (x - parameter(c, 3, x, column)) * rstd;
  return {c.wants(0) ? standardise_backward(times_parameter(c, 5, gradient, c.arg(2).shape()), standardised, rstd, dims)
                     : unwanted,
          c.wants(1) ? sum(gradient * standardised, outer, Keep::no) : unwanted,
          c.wants(2) ? sum(gradient, outer, Keep::no) : unwanted};
}

/// The shapes of group norm, which works on [N, groups, channels in a group, …].
struct Groups {
  Groups(const Tensor& x, const ir::Arg& count) : grouped(x.sizes()), dims(ir::dim_range(2, x.rank() + 1)) {
    require(x.rank() >= 2);
    const std::optional<ir::Expr> channels = ir::exact_quotient(x.size(1), count.expr());
    require(channels.has_value());
    grouped[1] = *channels;
    grouped.insert(grouped.begin() + 1, count.expr());
    across_channels = ir::dim_range(3, x.rank() + 1);
    across_channels.insert(across_channels.begin(), 0);
  }

  ir::Shape of_weights() const { return with_ones(grouped, across_channels); }
  ir::Shape of_statistics() const { return with_ones(grouped, dims); }

  /// Computes `value` in the layout of `result`, so that joining the two dimensions again is a view.
  Tensor ungrouped(const Tensor& value, ir::Type result) const {
    result.dtype = value.dtype();
    ir::Type split{.dtype = result.dtype, .sizes = grouped, .strides = result.strides};
    split.strides.insert(split.strides.begin() + 1, result.strides[1] * grouped[2]);
    return emit(value.emitter(), "aten.view.default", {copy(value, split).arg(), result.sizes}, result);
  }

  ir::Shape grouped;
  Dims dims;
  Dims across_channels;
};

/// (x, weight, bias, N, C, HxW, groups, eps) -> result, mean, rstd
Results group_norm(const Call& c) {
  const Groups groups(c.raw(0), c.arg(6));
  const Moments m = moments(view(c.real(0), groups.grouped), groups.dims);
  const Tensor rstd = rsqrt(m.variance + c.raw(7));
  const ir::Shape weights = groups.of_weights();
  const Tensor y = plus_parameter(c, 2, times_parameter(c, 1, m.centred * rstd, weights), weights);
  return {groups.ungrouped(y, c.result()), m.mean, rstd};
}

/// (gradient, x, mean, rstd, weight, N, C, HxW, groups, mask) -> gradients of x, weight and bias
Results group_norm_backward(const Call& c) {
  const Groups groups(c.raw(1), c.arg(8));
  const Tensor x = view(c.real(1), groups.grouped);
  const Tensor gradient = view(cast(c.raw(0), x.dtype()), groups.grouped);
  const Tensor rstd = parameter(c, 3, x, groups.of_statistics());
  const Tensor standardised = (x - parameter(c, 2, x, groups.of_statistics())) * rstd;
  const Tensor weighted = times_parameter(c, 4, gradient, groups.of_weights());
  return {c.wants(0) ? groups.ungrouped(standardise_backward(weighted, standardised, rstd, groups.dims), c.result())
                     : unwanted,
          c.wants(1) ? sum(gradient * standardised, groups.across_channels, Keep::no) : unwanted,
          c.wants(2) ? sum(gradient, groups.across_channels, Keep::no) : unwanted};
}

Dims batch_dims(const Tensor& x) {
  require(x.rank() >= 2);
  Dims dims = ir::dim_range(1, x.rank());
  dims[0] = 0;
  return dims;
}

/// Every batch norm starts with (x, weight, bias). The weight joins rstd first, which is work for each channel only.
Tensor batch_affine(const Call& c, const Tensor& centred, const Tensor& rstd) {
  return plus_parameter(c, 2, centred * times_parameter(c, 1, rstd, rstd.sizes()), rstd.sizes());
}

/// With running statistics as arguments 3 and 4. On the CPU the two further results are empty.
Results batch_norm_by_running(const Call& c, std::size_t eps) {
  require(c.result(1).numel() == 0);
  const Tensor x = c.real(0);
  const ir::Shape channels = with_ones(x.sizes(), batch_dims(x));
  const Tensor rstd = rsqrt(parameter(c, 4, x, channels) + c.raw(eps));
  return {batch_affine(c, x - parameter(c, 3, x, channels), rstd), full(c.emitter(), c.result(1), 0),
          full(c.emitter(), c.result(2), 0)};
}

bool has_memory_format(const ir::Type& type) {
  return ir::is_contiguous(type) || (ir::is_dense(type) && type.rank() >= 4 && type.strides[1] == 1);
}

/// Result, mean, rstd and, beyond the op's own results, the biased variance.
Results batch_norm_by_batch(const Call& c, std::size_t eps) {
  const Tensor x = c.real(0);
  // For other layouts eager sums the squares in float64, where they do not overflow.
  const Moments m = moments(x, batch_dims(x), has_memory_format(c.raw(0).type()) ? x.dtype() : ir::DType::float64);
  // Eager gives a constant channel an rstd of zero when eps is zero.
  require(c.number(eps) != ir::Expr::real(0));
  const Tensor rstd = cast(rsqrt(m.variance + c.raw(eps)), x.dtype());
  return {batch_affine(c, m.centred, rstd), m.mean, rstd, m.variance};
}

Results first_three(Results results) {
  results.resize(3, unwanted);
  return results;
}

/// (x, weight, bias, running mean, running variance, training, momentum, eps)
Results batch_norm(const Call& c) {
  if (!c.arg(5).boolean()) return batch_norm_by_running(c, 7);
  require(!c.has(3) && !c.has(4));
  return first_three(batch_norm_by_batch(c, 7));
}

/// (x, weight, bias, training, momentum, eps)
Results batch_norm_no_stats(const Call& c) {
  require(c.arg(3).boolean());
  return first_three(batch_norm_by_batch(c, 5));
}

/// (x, weight, bias, running mean, running variance, momentum, eps)
Results batch_norm_no_training(const Call& c) { return batch_norm_by_running(c, 6); }

/// As `batch_norm`, and also gives the new running statistics.
Results batch_norm_functional(const Call& c) {
  if (!c.arg(5).boolean()) {
    Results results = batch_norm_by_running(c, 7);
    results.insert(results.end(), {c.raw(3), c.raw(4)});
    return results;
  }
  const Results batch = batch_norm_by_batch(c, 7);
  const Tensor x = c.raw(0);
  const ir::Expr count = x.count(batch_dims(x));
  const ir::Expr momentum = c.number(6);
  const auto updated = [&](std::size_t running, const Tensor& value, const ir::Expr& factor) {
    return view(value, {x.size(1)}) * factor + cast(c.raw(running), value.dtype()) * (1 - momentum);
  };
  const ir::Expr unbias = ir::Expr::apply(ir::Fn::truediv, {count, count - 1});
  return {batch[0], batch[1], batch[2], updated(3, batch[1], momentum), updated(4, batch[3], momentum * unbias)};
}

/// (gradient, x, weight, running mean, running variance, mean, rstd, training, eps, mask)
Results batch_norm_backward(const Call& c) {
  const Tensor x = c.real(1);
  const Tensor gradient = cast(c.raw(0), x.dtype());
  const Dims dims = batch_dims(x);
  const ir::Shape channels = with_ones(x.sizes(), dims);
  const bool training = c.arg(7).boolean();
  const Tensor centred = x - parameter(c, training ? 5 : 3, x, channels);
  const Tensor rstd = training ? parameter(c, 6, x, channels) : rsqrt(parameter(c, 4, x, channels) + c.raw(8));
  // The same two sums serve all three gradients.
  const Tensor total = sum(gradient, dims, Keep::dims);
  const Tensor weight_gradient = sum(gradient * centred, dims, Keep::dims) * rstd;
  const ir::Expr count = x.count(dims);
  const Tensor projected = training ? gradient - total / count - centred * (weight_gradient * rstd / count) : gradient;
  return {projected * times_parameter(c, 2, rstd, channels), weight_gradient, total};
}

constexpr Decomposition table[] = {
    {"aten.native_layer_norm.default", layer_norm},
    {"aten.native_layer_norm_backward.default", layer_norm_backward},
    {"aten.native_group_norm.default", group_norm},
    {"aten.native_group_norm_backward.default", group_norm_backward},
    {"aten.native_batch_norm.default", batch_norm},
    {"aten._native_batch_norm_legit.no_stats", batch_norm_no_stats},
    {"aten._native_batch_norm_legit_no_training.default", batch_norm_no_training},
    {"aten._native_batch_norm_legit_functional.default", batch_norm_functional},
    {"aten.native_batch_norm_backward.default", batch_norm_backward},
};

}  // namespace

std::span<const Decomposition> normalisations() { return table; }

}  // namespace fxfarm::passes::decompositions
