// Python's subscripts, for reading and for writing.
#include <algorithm>

#include "frontend/aliasing.hpp"
#include "frontend/ops.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

Tensor index_put(Tensor x, const Tensors& indices, Tensor values, bool accumulate);

bool is_mask(Tensor index) { return index && (index.dtype() == DType::bool_ || index.dtype() == DType::uint8); }

/// `indices` has a tensor or None for each leading dimension.
Type indexed_type(Tensor x, const Tensors& indices) {
  decline_if(std::ssize(indices) > x.rank(), "there are too many indices");
  decline_if(std::ranges::any_of(indices, is_mask), "the result's size depends on a mask's values");
  Shape picked;
  Ints indexed;
  Type source{.dtype = x.dtype()};
  for (int d = 0; d < x.rank(); ++d) {
    if (d < std::ssize(indices) && indices[d]) {
      picked = broadcast(picked, indices[d].sizes());
      indexed.push_back(d);
    } else {
      source.sizes.push_back(x.size(d));
      source.strides.push_back(x.stride(d));
    }
  }
  decline_if(indexed.empty(), "there is no index");
  const bool adjacent = indexed.back() - indexed.front() + 1 == std::ssize(indexed);
  const std::int64_t at = adjacent ? indexed.front() : 0;
  source.sizes.insert(source.sizes.begin() + at, picked.begin(), picked.end());
  source.strides.insert(source.strides.begin() + at, picked.size(), 0);
  return pointwise_type(x.dtype(), {&source});
}

Tensor index(Tensor x, const Tensors& indices) {
  return emit("aten.index.Tensor", {x, list_of(indices)}, indexed_type(x, indices)).derive(x, [=](Tensor g) {
    return index_put(full(x.sizes(), 0, g.dtype()), indices, g, true);
  });
}

Tensor index_put(Tensor x, const Tensors& indices, Tensor values, bool accumulate) {
  const Shape sizes = indexed_type(x, indices).sizes;
  decline_if(values.dtype() != x.dtype() || !equal(broadcast(sizes, values.sizes()), sizes), "the values do not fit");
  return emit("aten.index_put.default", {x, list_of(indices), values, accumulate}, like(x, x.dtype()))
      .derive(x, [=](Tensor g) { return accumulate ? g : index_put(g, indices, zeros_like(values), false); })
      .derive(values, [=](Tensor g) { return index(g, indices); });
}

/// What is left to do once the integers, slices and Nones of a subscript have been applied.
struct Subscripted {
  Tensor view;
  Tensors indices;
};

ArgList subscript_items(const Arg& subscript) {
  if (const ArgList* tuple = items_tagged(subscript, "tuple")) return *tuple;
  if (Ints numbers; subscript.get<ArgList>()) decline_if(!read(subscript, numbers), "the subscript is a mixed list");
  return ArgList(1, subscript);
}

int dims_taken_by(const Arg& item) {
  if (item.is_none() || items_tagged(item, "ellipsis")) return 0;
  return is_mask(Tensor::of(item)) ? Tensor::of(item).rank() : 1;
}

Tensor apply_slice(Tensor x, int dim, const ArgList& bounds) {
  std::optional<Expr> start;
  std::optional<Expr> end;
  std::optional<Expr> step;
  decline_if(!read(bounds.at(0), start) || !read(bounds.at(1), end) || !read(bounds.at(2), step),
             "a bound is no integer");
  const bool everything = start.value_or(0) == 0 && !end && step.value_or(1) == 1;
  return everything ? x : slice(x, dim, start, end, step.value_or(1));
}

Tensor index_tensor(const Arg& item) {
  const Tensor index = items_of(item) ? literal(item) : Tensor::of(item);
  if (!index) decline("there is no rule for the subscript " + ir::to_string(item));
  decline_if(index.rank() == 0 || ir::is_floating(index.dtype()), "an index tensor is 0-d or floating");
  return index;
}

Subscripted apply_subscript(Tensor x, const Arg& subscript) {
  const ArgList items = subscript_items(subscript);
  int untouched = x.rank();
  for (const Arg& item : items) untouched -= dims_taken_by(item);
  decline_if(untouched < 0, "there are too many indices");

  Subscripted result{.view = x};
  int dim = 0;
  for (const Arg& item : items) {
    if (Expr position; read(item, position)) {
      result.view = select(result.view, dim, position);
    } else if (item.is_none()) {
      result.view = unsqueeze(result.view, dim++);
    } else if (items_tagged(item, "ellipsis")) {
      dim += std::exchange(untouched, 0);
    } else if (const ArgList* bounds = items_tagged(item, "slice")) {
      result.view = apply_slice(result.view, dim++, *bounds);
    } else {
      result.indices.resize(dim);
      result.indices.push_back(index_tensor(item));
      dim += dims_taken_by(item);
    }
  }
  return result;
}

Tensor getitem(Tensor x, const Arg& subscript) {
  const auto [part, indices] = apply_subscript(x, subscript);
  if (!indices.empty()) return index(part, indices);
  return part == x ? alias(x) : part;
}

/// An assigned tensor may have more dimensions than its place, if they have size 1.
Tensor without_leading_ones(Tensor values) {
  const auto first = std::ranges::find_if(values.sizes(), [](const Expr& size) { return size != 1; });
  return first == values.sizes().begin() ? values : view(values, {first, values.sizes().end()});
}

/// `x[…, mask] = value` for one value, which unlike several needs no count of the mask.
Tensor fill_where(Tensor x, const Tensors& indices, const Operand& value) {
  Tensor mask = indices.back();
  const bool alone = std::ranges::count(indices, Tensor()) + 1 == std::ssize(indices);
  decline_if(!alone || mask.dtype() != DType::bool_ || (value.is_tensor() && value.tensor().rank() > 0),
             "the number of values depends on a mask");
  while (mask.rank() + std::ssize(indices) - 1 < x.rank()) mask = unsqueeze(mask, -1);
  return masked_fill(x, mask, value);
}

/// `torch.export` writes `x[mask] = value` as this.
Tensor index_put_or_fill(Tensor x, const Tensors& indices, Tensor values, bool accumulate) {
  if (accumulate || indices.empty() || !is_mask(indices.back())) return index_put(x, indices, values, accumulate);
  decline_if(values.dtype() != x.dtype(), "the values do not fit");
  return fill_where(x, indices, values);
}

Tensors setitem(Tensor x, const Arg& subscript, Operand value) {
  const auto [part, indices] = apply_subscript(x, subscript);
  if (value.is_tensor()) value = without_leading_ones(value.tensor());
  if (indices.empty()) {
    overwrite(part, fill(part, value));
  } else if (is_mask(indices.back())) {
    overwrite(part, fill_where(part, indices, value));
  } else {
    overwrite(part,
              index_put(part, indices, value.is_tensor() ? value.tensor() : scalar_tensor(value, x.dtype()), false));
  }
  return {};
}

}  // namespace

void add_indexing_rules(Rules& rules) {
  rules.add("operator.getitem", "input, subscript", getitem);
  rules.add("operator.setitem", "input, subscript, value", setitem);
  rules.add("aten.index.Tensor aten._unsafe_index.Tensor", "input, indices", index);
  rules.add("index_put", "input, indices, values, accumulate=False", index_put_or_fill).in_place("index_put_");
}

}  // namespace fxfarm::frontend
