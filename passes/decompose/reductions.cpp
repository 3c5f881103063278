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

Results sum_all(const Call& c) { return same_as(c, "aten.sum.dim_IntList", {c.arg(0), {}, false, c.arg(1)}); }
Results max_all(const Call& c) { return same_as(c, "aten.amax.default", {c.arg(0), ir::ArgList(), false}); }
Results min_all(const Call& c) { return same_as(c, "aten.amin.default", {c.arg(0), ir::ArgList(), false}); }
Results any_all(const Call& c) { return same_as(c, "aten.any.dims", {c.arg(0), {}, false}); }
Results all_all(const Call& c) { return same_as(c, "aten.all.dims", {c.arg(0), {}, false}); }
Results any_dim(const Call& c) { return same_as(c, "aten.any.dims", {c.arg(0), ir::ArgList{c.arg(1)}, c.arg(2)}); }
Results all_dim(const Call& c) { return same_as(c, "aten.all.dims", {c.arg(0), ir::ArgList{c.arg(1)}, c.arg(2)}); }

/// Eager converts straight to the type that it sums in, even where the result is narrower.
Tensor summand(const Call& c) {
  require(ir::is_floating(c.result().dtype));
  return cast(c.raw(0), ir::math_type(c.result().dtype));
}

Results mean_all(const Call& c) {
  const Tensor x = summand(c);
  return {mean(x, all_dims(x), Keep::no)};
}

Results mean_dims(const Call& c) {
  const Tensor x = summand(c);
  return {mean(x, ir::reduced_dims(c.arg(1), x.rank()), keep_if(c.arg(2)))};
}

/// (x, dims, correction, keepdim). Like eager's it is computed in float64, where no square of a float32 overflows or
/// vanishes. The sum of the deviations takes out the rounding of the mean, which would otherwise swamp the variance of
/// values that lie close together far from zero.
Results variance_and_mean(const Call& c) {
  const Tensor x = cast(c.real(0), ir::DType::float64);
  const Dims dims = ir::reduced_dims(c.arg(1), x.rank());
  const Keep keep = keep_if(c.arg(3));
  const ir::Expr count = x.count(dims);
  const ir::Expr freedom = count - (c.has(2) ? c.number(2) : ir::Expr::real(1));
  require(ir::Expr::apply(ir::Fn::le, {freedom, 0}) != 1);
  const Tensor centre = c.raw(0).dtype() == x.dtype() ? centre_of(x, dims) : mean(x, dims, Keep::dims);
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

/// (x, order, dims, keepdim, dtype)
Results vector_norm(const Call& c) {
  require(c.arg(1).is_constant() && ir::is_floating(c.raw(0).dtype()));
  const Tensor x = c.promoted(0);
  const Dims dims = ir::reduced_dims(c.arg(2), x.rank());
  const Keep keep = keep_if(c.arg(3));
  const double order = c.arg(1).real();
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
  const Tensor x = c.promoted(0);
  const Dims dim = c.dim(1, x);
  const Tensor e = exp(x - row_maximum(x, dim));
  return {e * (1 / sum(e, dim, Keep::dims))};
}

/// A row that is masked throughout gives zeros.
Results safe_softmax(const Call& c) {
  const Tensor plain = softmax(c)[0];
  const Tensor x = c.promoted(0);
  return {where(equal(row_maximum(x, c.dim(1, x)), -infinity), 0, plain)};
}

Results log_softmax(const Call& c) {
  const Tensor x = c.real(0);
  const Dims dim = c.dim(1, x);
  const Tensor shifted = x - row_maximum(x, dim);
  return {shifted - log(sum(exp(shifted), dim, Keep::dims))};
}

Results softmax_backward(const Call& c) {
  const Tensor gradient = c.real(0);
  const Tensor y = c.real(1);
  return {y * (gradient - sum(gradient * y, c.dim(2, y), Keep::dims))};
}

Results log_softmax_backward(const Call& c) {
  const Tensor gradient = c.real(0);
  return {gradient - exp(c.real(1)) * sum(gradient, c.dim(2, gradient), Keep::dims)};
}

Results mse_loss(const Call& c) {
  require(ir::is_floating(c.result().dtype));
  const Tensor error = c.rounded(0) - c.rounded(1);
  const Tensor loss = cast(error * error, ir::math_type(error.dtype()));
  if (c.arg(2).integer() == none) return {loss};
  return {c.arg(2).integer() == mean_of_all ? mean(loss, all_dims(loss), Keep::no)
                                            : sum(loss, all_dims(loss), Keep::no)};
}

Results mse_loss_backward(const Call& c) {
  const ir::Expr count = c.arg(3).integer() == mean_of_all ? c.raw(1).type().numel() : 1;
  const Tensor error = c.rounded(1) - c.rounded(2);
  const ir::Expr factor = ir::Expr::apply(ir::Fn::truediv, {2, count});
  return {error * full(c.emitter(), ir::Type::contiguous(error.dtype(), {}), factor) * c.rounded(0)};
}

/// (scores, target, weight, reduction, ignore_index) -> loss, total weight. Only for batches without class weights.
Results nll_loss(const Call& c) {
  const Tensor scores = c.real(0);
  const Tensor target = c.raw(1);
  require(scores.rank() == 2 && target.rank() == 1 && target.dtype() == ir::DType::int64 && !c.has(2));
  const Tensor counted = unequal(target, c.raw(4));
  const Tensor column = unsqueeze(where(counted, target, 0), 1);
  const Tensor picked = emit(c.emitter(), "aten.gather.default", {scores.arg(), 1, column.arg(), false},
                             ir::Type::contiguous(scores.dtype(), column.sizes()));
  const Tensor losses = where(counted, -view(picked, target.sizes()), 0);
  if (c.arg(3).integer() == none) return {losses, full(c.emitter(), c.result(1), 0)};
  const Tensor total = sum(losses, {0}, Keep::no);
  const Tensor weight = sum(cast(counted, scores.dtype()), {0}, Keep::no);
  return {c.arg(3).integer() == mean_of_all ? total / weight : total, weight};
}

/// (gradient, scores, target, weight, reduction, ignore_index, total weight)
Results nll_loss_backward(const Call& c) {
  require(c.result().rank() == 2 && c.raw(2).rank() == 1 && c.raw(2).dtype() == ir::DType::int64 && !c.has(3));
  const Tensor target = unsqueeze(c.raw(2), 1);
  Tensor gradient = c.real(0);
  if (c.arg(4).integer() == none) gradient = unsqueeze(gradient, 1);
  if (c.arg(4).integer() == mean_of_all) gradient = gradient / c.real(6);
  const Tensor hit = equal(arange(c.emitter(), c.result().sizes[1]), target);
  return {where(hit, where(unequal(target, c.raw(5)), -gradient, 0), 0)};
}

constexpr Decomposition table[] = {
    {"aten.sum.default", sum_all},
    {"aten.max.default", max_all},
    {"aten.min.default", min_all},
    {"aten.any.default", any_all},
    {"aten.all.default", all_all},
    {"aten.any.dim", any_dim},
    {"aten.all.dim", all_dim},
    {"aten.mean.default", mean_all},
    {"aten.mean.dim", mean_dims},
    {"aten.var.correction", variance},
    {"aten.std.correction", deviation},
    {"aten.var_mean.correction", variance_and_mean},
    {"aten.std_mean.correction", deviation_and_mean},
    {"aten.linalg_vector_norm.default", vector_norm},
    {"aten._softmax.default", softmax},
    {"aten._safe_softmax.default", safe_softmax},
    {"aten._log_softmax.default", log_softmax},
    {"aten._softmax_backward_data.default", softmax_backward},
    {"aten._log_softmax_backward_data.default", log_softmax_backward},
    {"aten.mse_loss.default", mse_loss},
    {"aten.mse_loss_backward.default", mse_loss_backward},
    {"aten.nll_loss_forward.default", nll_loss},
    {"aten.nll_loss_backward.default", nll_loss_backward},
};

}  // namespace

std::span<const Decomposition> reductions() { return table; }

}  // namespace fxfarm::passes::decompositions
