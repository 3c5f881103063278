// Reductions, softmax and losses.
#include <limits>

#include "ir/ops.hpp"
#include "passes/decompose/call.hpp"

namespace fxfarm::passes::decompositions {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// The values of a loss's `reduction` argument.
enum Reduction : std::int64_t { none = 0, mean_of_all = 1, sum_of_all = 2 };

Dims all_dims(const Tensor& x) { return ir::dim_range(0, x.rank()); }
Keep keep_if(const ir::Arg& keepdim) { return keepdim.boolean() ? Keep::dims : Keep::no; }

Results same_as(const Call& c, const char* op, ir::ArgList args) {
  return {emit(c.emitter(), op, std::move(args), c.result())};
}

Results sum_all(const Call& c) {
  return same_as(c, "aten.sum.dim_IntList", {c.arg("self"), {}, false, c.arg("dtype")});
}
Results max_all(const Call& c) { return same_as(c, "aten.amax.default", {c.arg("self"), ir::ArgList(), false}); }
Results min_all(const Call& c) { return same_as(c, "aten.amin.default", {c.arg("self"), ir::ArgList(), false}); }
Results any_all(const Call& c) { return same_as(c, "aten.any.dims", {c.arg("self"), {}, false}); }
Results all_all(const Call& c) { return same_as(c, "aten.all.dims", {c.arg("self"), {}, false}); }
Results any_dim(const Call& c) {
  return same_as(c, "aten.any.dims", {c.arg("self"), ir::ArgList{c.arg("dim")}, c.arg("keepdim")});
}
Results all_dim(const Call& c) {
  return same_as(c, "aten.all.dims", {c.arg("self"), ir::ArgList{c.arg("dim")}, c.arg("keepdim")});
}

/// Eager converts straight to the type that it sums in, even where the result is narrower.
Tensor summand(const Call& c) {
  require(ir::is_floating(c.result().dtype));
  return cast(c.raw("self"), ir::math_type(c.result().dtype));
}

Results mean_all(const Call& c) {
  const Tensor x = summand(c);
  return {mean(x, all_dims(x), Keep::no)};
}

Results mean_dims(const Call& c) {
  const Tensor x = summand(c);
  return {mean(x, ir::reduced_dims(c.arg("dim"), x.rank()), keep_if(c.arg("keepdim")))};
}

/// Like eager's it is computed in float64, where no square of a float32 overflows or
/// vanishes. The sum of the deviations takes out the rounding of the mean, which would otherwise swamp the variance of
/// values that lie close together far from zero.
Results variance_and_mean(const Call& c) {
  const Tensor x = cast(c.real("self"), ir::DType::float64);
  const Dims dims = ir::reduced_dims(c.arg("dim"), x.rank());
  const Keep keep = keep_if(c.arg("keepdim"));
  const ir::Expr count = x.count(dims);
  const ir::Expr freedom = count - (c.has("correction") ? c.number("correction") : ir::Expr::real(1));
  require(ir::Expr::apply(ir::Fn::le, {freedom, 0}) != 1);
  const Tensor centre = c.raw("self").dtype() == x.dtype() ? centre_of(x, dims) : mean(x, dims, Keep::dims);
  const Tensor deviation = x - centre;
  const Tensor drift = sum(deviation, dims, keep);
  const Tensor excess = at_most(drift * (drift / count), std::numeric_limits<double>::max());
  const Tensor squares = at_least(sum(deviation * deviation, dims, keep) - excess, 0);
  return {squares / ir::max(freedom, ir::Expr::real(0)), centre};
}

Results variance(const Call& c) { return {variance_and_mean(c)[0]}; }

Results deviation_and_mean(const Call& c) {
  const Results both = variance_and_mean(c);
  return {sqrt(both[0]), both[1]};
}

Results deviation(const Call& c) { return {deviation_and_mean(c)[0]}; }

Results vector_norm(const Call& c) {
  require(c.arg("ord").is_constant() && ir::is_floating(c.raw("self").dtype()));
  const Tensor x = c.promoted("self");
  const Dims dims = ir::reduced_dims(c.arg("dim"), x.rank());
  const Keep keep = keep_if(c.arg("keepdim"));
  const double order = c.arg("ord").real();
  if (order == infinity) return {amax(abs(x), dims, keep)};
  // The norm of one element is its magnitude, even where its square overflows.
  if (order == 1 || (order == 2 && x.count(dims) == 1)) return {sum(abs(x), dims, keep)};
  require(order == 2);
  return {sqrt(sum(x * x, dims, keep))};
}

/// Where the data may leave a row empty, softmax has a result and `amax` is an error.
Tensor row_maximum(const Tensor& x, const Dims& dim) {
  const auto symbols = x.emitter().symbols;
  const ir::Expr length = x.count(dim);
  const ir::Range range = ir::range_of(length, [&](const ir::Expr& leaf) { return symbols[leaf.value()].range; });
  ir::each_leaf(length, [&](const ir::Expr& leaf) {
    require(range.lower >= 1 || leaf.fn() != ir::Fn::symbol || !symbols[leaf.value()].data_dependent);
  });
  return amax(x, dim, Keep::dims);
}

Results softmax(const Call& c) {
  require(ir::is_floating(c.result().dtype));
  const Tensor x = c.promoted("self");
  const Dims dim = c.dim("dim", x);
  const Tensor e = exp(x - row_maximum(x, dim));
  return {e * (1 / sum(e, dim, Keep::dims))};
}

/// A row that is masked throughout gives zeros.
Results safe_softmax(const Call& c) {
  const Tensor plain = softmax(c)[0];
  const Tensor x = c.promoted("self");
  return {where(equal(row_maximum(x, c.dim("dim", x)), -infinity), 0, plain)};
}

Results log_softmax(const Call& c) {
  const Tensor x = c.real("self");
  const Dims dim = c.dim("dim", x);
  const Tensor shifted = x - row_maximum(x, dim);
  return {shifted - log(sum(exp(shifted), dim, Keep::dims))};
}

Results softmax_backward(const Call& c) {
  const Tensor gradient = c.real("grad");
  const Tensor y = c.real("output");
  return {y * (gradient - sum(gradient * y, c.dim("dim", y), Keep::dims))};
}

Results log_softmax_backward(const Call& c) {
  const Tensor gradient = c.real("grad");
  return {gradient - exp(c.real("output")) * sum(gradient, c.dim("dim", gradient), Keep::dims)};
}

Results mse_loss(const Call& c) {
  require(ir::is_floating(c.result().dtype));
  const Tensor error = c.rounded("self") - c.rounded("target");
  const Tensor loss = cast(error * error, ir::math_type(error.dtype()));
  if (c.arg("reduction").integer() == none) return {loss};
  return {c.arg("reduction").integer() == mean_of_all ? mean(loss, all_dims(loss), Keep::no)
                                                      : sum(loss, all_dims(loss), Keep::no)};
}

Results mse_loss_backward(const Call& c) {
  const ir::Expr count = c.arg("reduction").integer() == mean_of_all ? c.raw("self").type().numel() : 1;
  const Tensor error = c.rounded("self") - c.rounded("target");
  const ir::Expr factor = ir::Expr::apply(ir::Fn::truediv, {2, count});
  return {error * full(c.emitter(), ir::Type::contiguous(error.dtype(), {}), factor) * c.rounded("grad")};
}

/// (scores, target, weight, reduction, ignore_index) -> loss, total weight. Only for batches without class weights.
Results nll_loss(const Call& c) {
  const Tensor scores = c.real("self");
  const Tensor target = c.raw("target");
  require(scores.rank() == 2 && target.rank() == 1 && target.dtype() == ir::DType::int64 && !c.has("weight"));
  const Tensor counted = unequal(target, c.raw("ignore_index"));
  const Tensor column = unsqueeze(where(counted, target, 0), 1);
  const Tensor picked = emit(c.emitter(), "aten.gather.default", {scores.arg(), 1, column.arg(), false},
                             ir::Type::contiguous(scores.dtype(), column.sizes()));
  const Tensor losses = where(counted, -view(picked, target.sizes()), 0);
  if (c.arg("reduction").integer() == none) return {losses, full(c.emitter(), c.result(1), 0)};
  const Tensor total = sum(losses, {0}, Keep::no);
  const Tensor weight = sum(cast(counted, scores.dtype()), {0}, Keep::no);
  return {c.arg("reduction").integer() == mean_of_all ? total / weight : total, weight};
}

Results nll_loss_backward(const Call& c) {
  require(c.result().rank() == 2 && c.raw("target").rank() == 1 && c.raw("target").dtype() == ir::DType::int64 &&
          !c.has("weight"));
  const Tensor target = unsqueeze(c.raw("target"), 1);
  Tensor gradient = c.real("grad");
  if (c.arg("reduction").integer() == none) gradient = unsqueeze(gradient, 1);
  if (c.arg("reduction").integer() == mean_of_all) gradient = gradient / c.real("total_weight");
  const Tensor hit = equal(arange(c.emitter(), c.result().sizes[1]), target);
  return {where(hit, where(unequal(target, c.raw("ignore_index")), -gradient, 0), 0)};
}

}  // namespace

// clang-format off
const ir::OpRules<Decomposition> reductions(ir::OpKind::compound, {
    {"aten.sum.default", "Tensor self, any dtype", sum_all},
    {"aten.max.default", "Tensor self", max_all},
    {"aten.min.default", "Tensor self", min_all},
    {"aten.any.default", "Tensor self", any_all},
    {"aten.all.default", "Tensor self", all_all},
    {"aten.any.dim", "Tensor self, int dim, bool keepdim", any_dim},
    {"aten.all.dim", "Tensor self, int dim, bool keepdim", all_dim},
    {"aten.mean.default", "Tensor self, any dtype", mean_all},
    {"aten.mean.dim", "Tensor self, int[]? dim, bool keepdim, any dtype", mean_dims},
    {"aten.var.correction", "Tensor self, int[]? dim, Scalar? correction, bool keepdim", variance},
    {"aten.std.correction", "Tensor self, int[]? dim, Scalar? correction, bool keepdim", deviation},
    {"aten.var_mean.correction", "Tensor self, int[]? dim, Scalar? correction, bool keepdim", variance_and_mean},
    {"aten.std_mean.correction", "Tensor self, int[]? dim, Scalar? correction, bool keepdim", deviation_and_mean},
    {"aten.linalg_vector_norm.default", "Tensor self, Scalar ord, int[]? dim, bool keepdim, any dtype", vector_norm},
    {"aten._softmax.default", "Tensor self, int dim, bool half_to_float", softmax},
    {"aten._safe_softmax.default", "Tensor self, int dim, any dtype", safe_softmax},
    {"aten._log_softmax.default", "Tensor self, int dim, bool half_to_float", log_softmax},
    {"aten._softmax_backward_data.default", "Tensor grad, Tensor output, int dim, any input_dtype", softmax_backward},
    {"aten._log_softmax_backward_data.default", "Tensor grad, Tensor output, int dim, any input_dtype", log_softmax_backward},
    {"aten.mse_loss.default", "Tensor self, Tensor target, int reduction", mse_loss},
    {"aten.mse_loss_backward.default", "Tensor grad, Tensor self, Tensor target, int reduction", mse_loss_backward},
    {"aten.nll_loss_forward.default", "Tensor self, Tensor target, Tensor? weight, int reduction, int ignore_index", nll_loss},
    {"aten.nll_loss_backward.default", "Tensor grad, Tensor self, Tensor target, Tensor? weight, int reduction, int ignore_index, Tensor total_weight", nll_loss_backward},
});
// clang-format on

}  // namespace fxfarm::passes::decompositions
