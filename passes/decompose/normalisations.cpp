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

/// The operand, in the dtype that `x` is computed in and in the given shape.
Tensor parameter(const Call& c, Operand operand, const Tensor& x, const ir::Shape& sizes) {
  return view(cast(c.raw(operand), x.dtype()), sizes);
}

Tensor times_parameter(const Call& c, Operand operand, const Tensor& x, const ir::Shape& sizes) {
  return c.has(operand) ? x * parameter(c, operand, x, sizes) : x;
}

Tensor plus_parameter(const Call& c, Operand operand, const Tensor& x, const ir::Shape& sizes) {
  return c.has(operand) ? x + parameter(c, operand, x, sizes) : x;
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

/// Gives result, mean, rstd.
Results layer_norm(const Call& c) {
  const Tensor x = c.real("self");
  const ir::Shape row = c.arg("normalized_shape").shape();
  const Moments m = moments(x, layer_dims(x, c.arg("normalized_shape")));
  const Tensor rstd = rsqrt(m.variance + c.raw("eps"));
  return {plus_parameter(c, "bias", times_parameter(c, "weight", m.centred * rstd, row), row), m.mean, rstd};
}

/// Gives gradients of x, weight and bias.
Results layer_norm_backward(const Call& c) {
  const Tensor x = c.real("self");
  const Tensor gradient = cast(c.raw("grad"), x.dtype());
  const Dims dims = layer_dims(x, c.arg("normalized_shape"));
  const Dims outer = ir::dim_range(0, dims.front());
  const ir::Shape column = with_ones(x.sizes(), dims);
  const Tensor rstd = parameter(c, "rstd", x, column);
  const Tensor standardised = (x - parameter(c, "mean", x, column)) * rstd;
  return {c.wants(0) ? standardise_backward(times_parameter(c, "weight", gradient, c.arg("normalized_shape").shape()),
                                            standardised, rstd, dims)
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

/// Gives result, mean, rstd.
Results group_norm(const Call& c) {
  const Groups groups(c.raw("self"), c.arg("group"));
  const Moments m = moments(view(c.real("self"), groups.grouped), groups.dims);
  const Tensor rstd = rsqrt(m.variance + c.raw("eps"));
  const ir::Shape weights = groups.of_weights();
  const Tensor y = plus_parameter(c, "bias", times_parameter(c, "weight", m.centred * rstd, weights), weights);
  return {groups.ungrouped(y, c.result()), m.mean, rstd};
}

/// Gives gradients of x, weight and bias.
Results group_norm_backward(const Call& c) {
  const Groups groups(c.raw("self"), c.arg("group"));
  const Tensor x = view(c.real("self"), groups.grouped);
  const Tensor gradient = view(cast(c.raw("grad"), x.dtype()), groups.grouped);
  const Tensor rstd = parameter(c, "rstd", x, groups.of_statistics());
  const Tensor standardised = (x - parameter(c, "mean", x, groups.of_statistics())) * rstd;
  const Tensor weighted = times_parameter(c, "weight", gradient, groups.of_weights());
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

/// The weight joins rstd first, which is work for each channel only.
Tensor batch_affine(const Call& c, const Tensor& centred, const Tensor& rstd) {
  return plus_parameter(c, "bias", centred * times_parameter(c, "weight", rstd, rstd.sizes()), rstd.sizes());
}

/// Result, mean and rstd. On the CPU the last two are empty.
Results batch_norm_by_running(const Call& c) {
  const Tensor x = c.real("self");
  const ir::Shape channels = with_ones(x.sizes(), batch_dims(x));
  const Tensor rstd = rsqrt(parameter(c, "running_var", x, channels) + c.raw("eps"));
  const Tensor mean = parameter(c, "running_mean", x, channels);
  const Tensor result = batch_affine(c, x - mean, rstd);
  if (c.result(1).numel() != 0) return {result, mean, rstd};
  return {result, full(c.emitter(), c.result(1), 0), full(c.emitter(), c.result(2), 0)};
}

bool has_memory_format(const ir::Type& type) {
  return ir::is_contiguous(type) || (ir::is_dense(type) && type.rank() >= 4 && type.strides[1] == 1);
}

/// Result, mean, rstd and, beyond the op's own results, the biased variance.
Results batch_norm_by_batch(const Call& c) {
  const Tensor x = c.real("self");
  // For other layouts eager sums the squares in float64, where they do not overflow.
  const Moments m = moments(x, batch_dims(x), has_memory_format(c.raw("self").type()) ? x.dtype() : ir::DType::float64);
  // Eager gives a constant channel an rstd of zero when eps is zero.
  require(c.number("eps") != ir::Expr::real(0));
  const Tensor rstd = cast(rsqrt(m.variance + c.raw("eps")), x.dtype());
  return {batch_affine(c, m.centred, rstd), m.mean, rstd, m.variance};
}

Results first_three(Results results) {
  results.resize(3, unwanted);
  return results;
}

Results batch_norm(const Call& c) {
  if (!c.arg("training").boolean()) return batch_norm_by_running(c);
  require(!c.has("running_mean") && !c.has("running_var"));
  return first_three(batch_norm_by_batch(c));
}

Results batch_norm_no_stats(const Call& c) {
  require(c.arg("training").boolean());
  return first_three(batch_norm_by_batch(c));
}

Results batch_norm_no_training(const Call& c) { return batch_norm_by_running(c); }

/// As `batch_norm`, and also gives the new running statistics.
Results batch_norm_functional(const Call& c) {
  if (!c.arg("training").boolean()) {
    Results results = batch_norm_by_running(c);
    results.insert(results.end(), {c.raw("running_mean"), c.raw("running_var")});
    return results;
  }
  const Results batch = batch_norm_by_batch(c);
  const Tensor x = c.raw("self");
  const ir::Expr count = x.count(batch_dims(x));
  const ir::Expr momentum = c.number("momentum");
  const auto updated = [&](Operand running, const Tensor& value, const ir::Expr& factor) {
    return view(value, {x.size(1)}) * factor + cast(c.raw(running), value.dtype()) * (1 - momentum);
  };
  const ir::Expr unbias = ir::Expr::apply(ir::Fn::truediv, {count, count - 1});
  return {batch[0], batch[1], batch[2], updated("running_mean", batch[1], momentum),
          updated("running_var", batch[3], momentum * unbias)};
}

Results batch_norm_backward(const Call& c) {
  const Tensor x = c.real("self");
  const Tensor gradient = cast(c.raw("grad"), x.dtype());
  const Dims dims = batch_dims(x);
  const ir::Shape channels = with_ones(x.sizes(), dims);
  const bool training = c.arg("training").boolean();
  const Tensor centred = x - parameter(c, training ? "save_mean" : "running_mean", x, channels);
  const Tensor rstd = training ? parameter(c, "save_invstd", x, channels)
                               : rsqrt(parameter(c, "running_var", x, channels) + c.raw("eps"));
  // The same two sums serve all three gradients.
  const Tensor total = sum(gradient, dims, Keep::dims);
  const Tensor weight_gradient = sum(gradient * centred, dims, Keep::dims) * rstd;
  const ir::Expr count = x.count(dims);
  const Tensor projected = training ? gradient - total / count - centred * (weight_gradient * rstd / count) : gradient;
  return {projected * times_parameter(c, "weight", rstd, channels), weight_gradient, total};
}

}  // namespace

// clang-format off
const ir::OpRules<Decomposition> normalisations(ir::OpKind::compound, {
    {"aten.native_layer_norm.default", "Tensor self, int[] normalized_shape, Tensor? weight, Tensor? bias, Scalar eps", layer_norm},
    {"aten.native_layer_norm_backward.default", "Tensor grad, Tensor self, int[] normalized_shape, Tensor mean, Tensor rstd, Tensor? weight, Tensor? bias, any output_mask", layer_norm_backward},
    {"aten.native_group_norm.default", "Tensor self, Tensor? weight, Tensor? bias, int N, int C, int HxW, int group, Scalar eps", group_norm},
    {"aten.native_group_norm_backward.default", "Tensor grad, Tensor self, Tensor mean, Tensor rstd, Tensor? weight, int N, int C, int HxW, int group, any output_mask", group_norm_backward},
    {"aten.native_batch_norm.default", "Tensor self, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var, bool training, Scalar momentum, Scalar eps", batch_norm},
    {"aten._native_batch_norm_legit.no_stats", "Tensor self, Tensor? weight, Tensor? bias, bool training, Scalar momentum, Scalar eps", batch_norm_no_stats},
    {"aten._native_batch_norm_legit_no_training.default", "Tensor self, Tensor? weight, Tensor? bias, Tensor running_mean, Tensor running_var, Scalar momentum, Scalar eps", batch_norm_no_training},
    {"aten._native_batch_norm_legit_functional.default", "Tensor self, Tensor? weight, Tensor? bias, Tensor running_mean, Tensor running_var, bool training, Scalar momentum, Scalar eps", batch_norm_functional},
    {"aten.native_batch_norm_backward.default", "Tensor grad, Tensor self, Tensor? weight, Tensor? running_mean, Tensor? running_var, Tensor? save_mean, Tensor? save_invstd, bool training, Scalar eps, any output_mask", batch_norm_backward},
});
// clang-format on

}  // namespace fxfarm::passes::decompositions
