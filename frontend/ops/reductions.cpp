// Sums, extremes and other reductions, scans and sorting.
#include <algorithm>

#include "frontend/ops.hpp"
#include "frontend/rules.hpp"
#include "ir/ops.hpp"

namespace fxfarm::frontend {
namespace {

Arg optional_dtype(MaybeDType dtype) { return dtype ? Arg(*dtype) : Arg(); }

DType summed_dtype(Tensor x, MaybeDType dtype) {
  return dtype.value_or(ir::is_floating(x.dtype()) ? x.dtype() : DType::int64);
}

/// Emits `whole`(x, dtype) for all dimensions, or `partial`(x, dims, keepdim, dtype).
Tensor accumulated(std::string_view whole, std::string_view partial, Tensor x, const Ints& dims, bool keepdim,
                   MaybeDType dtype) {
  Type type = reduced_type(x, dims, keepdim, summed_dtype(x, dtype));
  if (dims.empty() && !keepdim) return emit(whole, {x, optional_dtype(dtype)}, std::move(type));
  return emit(partial, {x, list_of(dims), keepdim, optional_dtype(dtype)}, std::move(type));
}

/// The elements that equal the extreme share its gradient.
Tensor extreme(std::string_view op, Tensor x, const Ints& dims, bool keepdim) {
  const Tensor y = emit(op, {x, list_of(dims), keepdim}, reduced_type(x, dims, keepdim, x.dtype()));
  return y.derive(x, [=](Tensor g) {
    const Tensor chosen = eq(unreduced(y, x, dims), x);
    return unreduced(g, x, dims) / sum(chosen, dims, true) * chosen;
  });
}

Tensor extreme_of_all(std::string_view op, Tensor x) {
  const Tensor y = emit(op, {x}, Type::contiguous(x.dtype(), {}));
  return y.derive(x, [=](Tensor g) {
    const Tensor chosen = eq(x, y) | (isnan(x) & isnan(y));
    return chosen * (g / sum(chosen));
  });
}

/// Emits an op that picks elements along a dimension, and gives them and their indices.
Tensors picked(std::string_view op, ArgList args, std::int64_t dim, const Type& type) {
  const Tensor x = Tensor::of(args.front());
  Type index_type = type;
  index_type.dtype = DType::int64;
  const Tensors results = emit_all(op, std::move(args), {type, index_type});
  results[0].derive(x, [=](Tensor g) {
    const auto aligned = [&](Tensor y) { return y.rank() < x.rank() ? unsqueeze(y, x.dim(dim)) : y; };
    const Tensor zeros = full(x.sizes(), 0, g.dtype());
    const Tensor indices = aligned(results[1]);
    return scatter(zeros, dim, indices, aligned(g));
  });
  return results;
}

Tensors extreme_along(std::string_view op, Tensor x, std::int64_t dim, bool keepdim) {
  return picked(op, {x, dim, keepdim}, dim, reduced_type(x, {dim}, keepdim, x.dtype()));
}

Tensor place_of_extreme(std::string_view op, Tensor x, std::optional<std::int64_t> dim, bool keepdim) {
  return emit(op, {x, dim ? Arg(*dim) : Arg(), keepdim},
              reduced_type(x, dim ? Ints{*dim} : Ints{}, keepdim, DType::int64));
}

Tensor quantified(const std::string& op, Tensor x, const std::optional<Ints>& dims, bool keepdim) {
  decline_if(dims && dims->empty(), "no dimension is named");
  const Type type =
      reduced_type(x, dims.value_or(Ints{}), keepdim, x.dtype() == DType::uint8 ? DType::uint8 : DType::bool_);
  if (!dims && !keepdim) return emit(op + ".default", {x}, type);
  if (dims && dims->size() == 1) return emit(op + ".dim", {x, dims->front(), keepdim}, type);
  return emit(op + ".dims", {x, dims ? Arg(list_of(*dims)) : Arg(), keepdim}, type);
}

Tensor cumprod(Tensor x, std::int64_t dim, MaybeDType dtype) {
  return emit("aten.cumprod.default", {x, dim, optional_dtype(dtype)},
              Type::contiguous(summed_dtype(x, dtype), x.sizes()));
}

/// For each element, the product of the others along `dim`. It divides by nothing, so zeros need no care.
Tensor product_of_others(Tensor x, std::int64_t dim) {
  Shape sizes = x.sizes();
  sizes.at(x.dim(dim)) = 1;
  const auto of_earlier = [&](Tensor row) {
    return cumprod(slice(cat({full(sizes, 1, x.dtype()), row}, dim), dim, 0, x.size(dim)), dim, {});
  };
  const Tensor earlier = of_earlier(x);
  return earlier * flip(of_earlier(flip(x, {dim})), {dim});
}

Tensor product_of(Tensor x, std::optional<std::int64_t> dim, bool keepdim, MaybeDType dtype) {
  x = autocast_float(x);
  const Ints dims = dim ? Ints{*dim} : Ints{};
  const Type type = reduced_type(x, dims, keepdim, summed_dtype(x, dtype));
  const Tensor y = dim ? emit("aten.prod.dim_int", {x, *dim, keepdim, optional_dtype(dtype)}, type)
                       : emit("aten.prod.default", {x, optional_dtype(dtype)}, type);
  return y.derive(x, [=](Tensor g) {
    const Tensor factors = to(dim && x.rank() > 0 ? x : flatten(x), g.dtype());
    const Tensor others = reshape(product_of_others(factors, dim.value_or(0)), x.sizes());
    return unreduced(g, x, dims) * others;
  });
}

/// The gradient has the same form as that of `cumsum` where no factor is zero. Of the zeros only the first has one.
Tensor running_product(Tensor x, std::int64_t dim, MaybeDType dtype) {
  const Tensor y = cumprod(x, dim, dtype);
  return y.derive(x, [=](Tensor g) {
    const auto from_here_on = [&](Tensor terms) { return flip(cumsum(flip(terms, {dim}), dim), {dim}); };
    const Tensor is_zero = eq(x, 0);
    const Tensor zeros_so_far = cumsum(is_zero, dim);
    const Tensor is_first_zero = is_zero & eq(zeros_so_far, 1);
    const Tensor at_first_zero = from_here_on(g * cumprod(masked_fill(x, is_first_zero, 1), dim, dtype));
    const Tensor elsewhere = from_here_on(g * y) / x;
    const Tensor later = where(is_first_zero, at_first_zero, 0);
    return where(eq(zeros_so_far, 0), elsewhere, later);
  });
}

Tensors running_extreme(std::string_view op, Tensor x, std::int64_t dim) {
  const Tensors results =
      emit_all(op, {x, dim}, {Type::contiguous(x.dtype(), x.sizes()), Type::contiguous(DType::int64, x.sizes())});
  results[0].derive(x, [=](Tensor g) { return scatter_add(full(x.sizes(), 0, g.dtype()), dim, results[1], g); });
  return results;
}

Tensors kthvalue(Tensor x, const Expr& k, std::int64_t dim, bool keepdim) {
  return picked("aten.kthvalue.default", {x, k, dim, keepdim}, dim, reduced_type(x, {dim}, keepdim, x.dtype()));
}

Tensor nansum(Tensor x, const Ints& dims, bool keepdim, MaybeDType dtype) {
  return sum(where(isnan(x), scalar_tensor(0, x.dtype()), x), dims, keepdim, dtype);
}

Tensor histogram(Tensor x, std::int64_t bins, const Scalar& lowest, const Scalar& highest) {
  const NoGrad no_grad;
  return emit("aten.histc.default", {x, bins, lowest, highest}, Type::contiguous(x.dtype(), {bins}));
}

Tensors sort(Tensor x, std::int64_t dim, bool descending, std::optional<bool> stable) {
  const Type type = like(x, x.dtype());
  if (!stable) return picked("aten.sort.default", {x, dim, descending}, dim, type);
  return picked("aten.sort.stable", {x, *stable, dim, descending}, dim, type);
}

Tensors topk(Tensor x, const Expr& k, std::int64_t dim, bool largest, bool sorted) {
  Shape sizes = x.sizes();
  if (x.rank() > 0) sizes[x.dim(dim)] = k;
  return picked("aten.topk.default", {x, k, dim, largest, sorted}, dim, Type::contiguous(x.dtype(), sizes));
}

}  // namespace

Ints reduced_dims(Tensor x, const Ints& dims) {
  if (x.rank() == 0) return {};
  const std::vector<int> sorted = ir::reduced_dims(list_of(dims), x.rank());
  return {sorted.begin(), sorted.end()};
}

Type reduced_type(Tensor x, const Ints& dims, bool keepdim, DType dtype) {
  const Ints gone = reduced_dims(x, dims);
  Shape sizes;
  for (int d = 0; d < x.rank(); ++d) {
    const bool kept = !std::ranges::binary_search(gone, d);
    if (kept || keepdim) sizes.push_back(kept ? x.size(d) : 1);
  }
  return Type::contiguous(dtype, std::move(sizes));
}

Expr reduced_count(Tensor x, const Ints& dims) {
  Expr count = 1;
  for (const std::int64_t d : reduced_dims(x, dims)) count = count * x.size(d);
  return count;
}

Tensor unreduced(Tensor result, Tensor x, const Ints& dims) {
  if (result.rank() == x.rank() || result.rank() == 0) return result;
  for (const std::int64_t d : reduced_dims(x, dims)) result = unsqueeze(result, d);
  return result;
}

Tensor sum(Tensor x, const Ints& dims, bool keepdim, MaybeDType dtype) {
  return accumulated("aten.sum.default", "aten.sum.dim_IntList", x, dims, keepdim, dtype).derive(x, [=](Tensor g) {
    return expand(unreduced(g, x, dims), x.sizes());
  });
}

Tensor mean(Tensor x, const Ints& dims, bool keepdim, MaybeDType dtype) {
  decline_if(!ir::is_floating(dtype.value_or(x.dtype())), "the dtype is not floating");
  return accumulated("aten.mean.default", "aten.mean.dim", x, dims, keepdim, dtype).derive(x, [=](Tensor g) {
    return expand(unreduced(g, x, dims), x.sizes()) / reduced_count(x, dims);
  });
}

Tensor sum_to(Tensor x, const Shape& sizes) {
  if (x.sizes() == sizes) return x;
  const int added = x.rank() - static_cast<int>(sizes.size());
  decline_if(added < 0, "a gradient has too few dimensions");
  Ints dims;
  for (int d = 0; d < x.rank(); ++d) {
    if (d >= added && sizes[d - added] != 1 && equal(x.size(d), sizes[d - added])) continue;
    decline_if(d >= added && !is_one(sizes[d - added]), "a gradient has the wrong shape");
    if (x.size(d) != 1) dims.push_back(d);
  }
  const Tensor total = dims.empty() ? x : sum(x, dims, true);
  return total.sizes() == sizes ? total : view(total, sizes);
}

Tensor cumsum(Tensor x, std::int64_t dim, MaybeDType dtype) {
  return emit("aten.cumsum.default", {x, dim, optional_dtype(dtype)},
              Type::contiguous(summed_dtype(x, dtype), x.sizes()))
      .derive(x, [=](Tensor g) { return flip(cumsum(flip(to(g, x.dtype()), {dim}), dim, {}), {dim}); });
}

void add_reduction_rules(Rules& rules) {
  using Dims = const Ints&;
  using Dim = std::optional<std::int64_t>;
  const char* along = "input, dim=None, keepdim=False";
  const char* accumulating = "input, dim=None, keepdim=False, *, dtype=None";
  rules.add("sum", accumulating, sum);
  rules.add("mean", accumulating, mean);
  rules.add("nansum", accumulating, nansum);
  rules.add("prod", accumulating, product_of);
  rules.add("count_nonzero", "input, dim=None", [](Tensor x, Dims dims) { return sum(ne(x, 0), dims); });
  rules.add("any", along, [](Tensor x, const std::optional<Ints>& dims, bool keepdim) {
    return quantified("aten.any", x, dims, keepdim);
  });
  rules.add("all", along, [](Tensor x, const std::optional<Ints>& dims, bool keepdim) {
    return quantified("aten.all", x, dims, keepdim);
  });
  rules.add("_is_all_true", "input", [](Tensor x) { return quantified("aten.all", x, {}, false); });
  rules.add("amax", along,
            [](Tensor x, Dims dims, bool keepdim) { return extreme("aten.amax.default", x, dims, keepdim); });
  rules.add("amin", along,
            [](Tensor x, Dims dims, bool keepdim) { return extreme("aten.amin.default", x, dims, keepdim); });
  rules.add("argmax", along,
            [](Tensor x, Dim dim, bool keepdim) { return place_of_extreme("aten.argmax.default", x, dim, keepdim); });
  rules.add("argmin", along,
            [](Tensor x, Dim dim, bool keepdim) { return place_of_extreme("aten.argmin.default", x, dim, keepdim); });
  rules.add("max", "input", [](Tensor x) { return extreme_of_all("aten.max.default", x); });
  rules.add("min", "input", [](Tensor x) { return extreme_of_all("aten.min.default", x); });
  rules.add("max", "input, dim, keepdim=False",
            [](Tensor x, std::int64_t dim, bool keepdim) { return extreme_along("aten.max.dim", x, dim, keepdim); });
  rules.add("min", "input, dim, keepdim=False",
            [](Tensor x, std::int64_t dim, bool keepdim) { return extreme_along("aten.min.dim", x, dim, keepdim); });
  rules.add("median", "input", [](Tensor x) { return extreme_of_all("aten.median.default", x); });
  rules.add("median", "input, dim, keepdim=False",
            [](Tensor x, std::int64_t dim, bool keepdim) { return extreme_along("aten.median.dim", x, dim, keepdim); });
  rules.add("kthvalue", "input, k, dim=-1, keepdim=False", kthvalue);
  rules.add("histc", "input, bins=100, min=0, max=0", histogram);
  rules.add("cumsum", "input, dim, *, dtype=None", cumsum).in_place("cumsum_");
  rules.add("cumprod", "input, dim, *, dtype=None", running_product);
  rules.add("cummax", "input, dim",
            [](Tensor x, std::int64_t dim) { return running_extreme("aten.cummax.default", x, dim); });
  rules.add("cummin", "input, dim",
            [](Tensor x, std::int64_t dim) { return running_extreme("aten.cummin.default", x, dim); });
  const char* sorting = "input, dim=-1, descending=False, *, stable=None";
  rules.add("sort", sorting, sort);
  rules.add("argsort", sorting, [](Tensor x, std::int64_t dim, bool descending, std::optional<bool> stable) {
    return sort(x, dim, descending, stable)[1];
  });
  rules.add("topk", "input, k, dim=-1, largest=True, sorted=True", topk);
}

}  // namespace fxfarm::frontend
