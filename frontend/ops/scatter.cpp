// Ops that read, write or find the places that an index tensor or a mask names.
#include "frontend/ops.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

Type fresh(Tensor x) { return Type::contiguous(x.dtype(), x.sizes()); }

/// The part of a scatter's source that the index does not reach would need a gradient of zeros, which eager lacks.
Tensor gathered_for(Tensor source, Tensor g, std::int64_t dim, Tensor index) {
  decline_if(!equal(source.sizes(), index.sizes()), "the source is larger than the index");
  return gather(g, dim, index);
}

Tensor index_add(Tensor x, std::int64_t dim, Tensor index, Tensor source, const Scalar& alpha) {
  return emit("aten.index_add.default", {x, dim, index, source, alpha}, fresh(x))
      .derive(x, unchanged)
      .derive(source, [=](Tensor g) { return scaled(reshape(index_select(g, dim, index), source.sizes()), alpha); });
}

Tensor index_fill(Tensor x, std::int64_t dim, Tensor index, const Scalar& value) {
  return emit("aten.index_fill.int_Scalar", {x, dim, index, value}, like(x, x.dtype())).derive(x, [=](Tensor g) {
    return index_fill(g, dim, index, 0);
  });
}

Tensor index_copy(Tensor x, std::int64_t dim, Tensor index, Tensor source) {
  decline_if(x.dtype() != source.dtype(), "the dtypes differ");
  return emit("aten.index_copy.default", {x, dim, index, source}, fresh(x))
      .derive(x, [=](Tensor g) { return index_fill(g, dim, index, 0); })
      .derive(source, [=](Tensor g) { return reshape(index_select(g, dim, index), source.sizes()); });
}

Tensor take_along_dim(Tensor x, Tensor index, std::int64_t dim) {
  decline_if(x.rank() != index.rank() || x.rank() == 0, "the ranks differ or are 0");
  const auto stretched = [&](Tensor own, Shape other) {
    other[x.dim(dim)] = own.size(dim);
    return expand(own, broadcast(own.sizes(), other));
  };
  const Tensor wrapped = where(lt(index, 0), index + x.size(dim), index);
  const Tensor source = stretched(x, index.sizes());
  return gather(source, dim, stretched(wrapped, x.sizes()));
}

/// The elements of `source` go, in order, to the places where the mask is true.
Tensor masked_scatter(Tensor x, Tensor mask, Tensor source) {
  decline_if(!equal(broadcast(x.sizes(), mask.sizes()), x.sizes()), "the mask is larger than the tensor");
  return emit("aten.masked_scatter.default", {x, mask, source}, fresh(x))
      .derive(x, [=](Tensor g) { return masked_fill(g, mask, 0); })
      .derive(source, [=](Tensor g) {
        return emit("aten.masked_scatter_backward.default", {g, mask, source.sizes()}, fresh(source));
      });
}

Type positions_type(Tensor x, bool narrow) { return Type::contiguous(narrow ? DType::int32 : DType::int64, x.sizes()); }

Tensor bucketize(Tensor x, Tensor boundaries, bool narrow, bool right) {
  return emit("aten.bucketize.Tensor", {x, boundaries, narrow, right}, positions_type(x, narrow));
}

Tensor searchsorted(Tensor sorted, Tensor x, bool narrow, bool right, const std::optional<std::string>& side) {
  return emit("aten.searchsorted.Tensor", {sorted, x, narrow, right, side ? Arg(*side) : Arg(), Arg()},
              positions_type(x, narrow));
}

Tensor scatter_reduce(Tensor x, std::int64_t dim, Tensor index, Tensor source, const std::string& how, bool with_own) {
  const Tensor y = emit("aten.scatter_reduce.two", {x, dim, index, source, how, with_own}, fresh(x));
  derive_all({y}, {x, source}, [=](const Tensors& gradients, const Wanted&) {
    decline_if(how == "prod", "there is no rule for a product");
    // The elements that count towards a result share its gradient: all of a mean's, and those that equal an extreme.
    const bool is_extreme = how != "sum" && how != "mean";
    const DType dtype = x.dtype();
    const Tensor own = is_extreme ? to(eq(x, y), dtype) : full(x.sizes(), 1, dtype);
    const Tensor others = is_extreme ? to(eq(source, gather(y, dim, index)), dtype) : full(source.sizes(), 1, dtype);
    const Tensor counted = with_own || is_extreme ? own : scatter(own, dim, index, 0);
    const Tensor share = how == "sum" ? gradients[0] : gradients[0] / scatter_add(counted, dim, index, others);
    const Tensor to_own = share * own;
    return Tensors{with_own ? to_own : scatter(to_own, dim, index, 0),
                   gathered_for(source, share, dim, index) * others};
  });
  return y;
}

}  // namespace

Tensor gather(Tensor x, std::int64_t dim, Tensor index) {
  return emit("aten.gather.default", {x, dim, index, false}, Type::contiguous(x.dtype(), index.sizes()))
      .derive(x, [=](Tensor g) { return scatter_add(full(x.sizes(), 0, g.dtype()), dim, index, g); });
}

Tensor scatter(Tensor x, std::int64_t dim, Tensor index, const Operand& source) {
  return emit(source.is_tensor() ? "aten.scatter.src" : "aten.scatter.value", {x, dim, index, source}, fresh(x))
      .derive(x, [=](Tensor g) { return scatter(g, dim, index, 0); })
      .derive(source, [=](Tensor g) { return gathered_for(source.tensor(), g, dim, index); });
}

Tensor scatter_add(Tensor x, std::int64_t dim, Tensor index, Tensor source) {
  return emit("aten.scatter_add.default", {x, dim, index, source}, fresh(x))
      .derive(x, unchanged)
      .derive(source, [=](Tensor g) { return gathered_for(source, g, dim, index); });
}

Tensor index_select(Tensor x, std::int64_t dim, Tensor index) {
  Shape sizes = x.sizes();
  if (x.rank() > 0) sizes[x.dim(dim)] = index.numel();
  return emit("aten.index_select.default", {x, dim, index}, Type::contiguous(x.dtype(), sizes))
      .derive(x, [=](Tensor g) { return index_add(full(x.sizes(), 0, g.dtype()), dim, index, g, 1); });
}

void add_scatter_rules(Rules& rules) {
  rules.add("gather", "input, dim, index, *, sparse_grad=False", gather);
  rules.add("take_along_dim", "input, indices, dim", take_along_dim);
  rules.add("scatter", "input, dim, index, src", scatter).in_place("scatter_");
  rules
      .add("scatter", "input, dim, index, value",
           [](Tensor x, std::int64_t dim, Tensor index, const Scalar& value) { return scatter(x, dim, index, value); })
      .in_place("scatter_");
  rules.add("scatter_reduce", "input, dim, index, src, reduce, *, include_self=True", scatter_reduce)
      .in_place("scatter_reduce_");
  rules.add("scatter_add", "input, dim, index, src", scatter_add).in_place("scatter_add_");
  rules.add("index_select", "input, dim, index", index_select);
  rules.add("index_add", "input, dim, index, source, *, alpha=1", index_add).in_place("index_add_");
  rules.add("index_fill", "input, dim, index, value", index_fill).in_place("index_fill_");
  rules.add("index_copy", "input, dim, index, source", index_copy).in_place("index_copy_");
  rules.add("masked_scatter", "input, mask, source", masked_scatter).in_place("masked_scatter_");
  rules.add("torch.bucketize", "input, boundaries, *, out_int32=False, right=False", bucketize);
  rules.add("torch.searchsorted", "sorted_sequence, input, *, out_int32=False, right=False, side=None", searchsorted);
}

}  // namespace fxfarm::frontend
