// Views that show all of a tensor's elements in another shape or order.
#include <algorithm>
#include <numeric>

#include "frontend/aliasing.hpp"
#include "frontend/ops.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

using Transform = std::function<Tensor(Tensor)>;

/// Emits a view that loses nothing, so that `inverse` gives both its gradient and the way back for writes.
Tensor invertible(std::string_view op, ArgList args, Type type, Transform replay, const Transform& inverse) {
  const Tensor x = Tensor::of(args.front());
  const Tensor y = emit(op, std::move(args), std::move(type)).derive(x, inverse);
  return as_view(y, x, {.replay = std::move(replay), .put_back = [=](Tensor, Tensor part) { return inverse(part); }});
}

Transform back_to_shape_of(Tensor x) {
  return [=](Tensor y) { return reshape(y, x.sizes()); };
}

Type restrided(Tensor x, Shape sizes, Shape strides) {
  return {.dtype = x.dtype(), .sizes = std::move(sizes), .strides = std::move(strides), .offset = x.type().offset};
}

/// The type of the view of `x` that has these of its dimensions.
Type with_dims(Tensor x, const Ints& dims) {
  Type type = restrided(x, {}, {});
  for (const std::int64_t d : dims) {
    type.sizes.push_back(x.size(d));
    type.strides.push_back(x.stride(d));
  }
  return type;
}

Ints dims_of(Tensor x) {
  Ints dims(x.rank());
  std::iota(dims.begin(), dims.end(), 0);
  return dims;
}

/// Replaces a size of -1 by what makes `count` elements.
Shape inferred(Shape sizes, const Expr& count) {
  if (const auto open = std::ranges::find(sizes, Expr(-1)); open != sizes.end()) {
    *open = 1;
    const Expr known = ir::product(sizes);
    decline_if(known == 0, "the size -1 is ambiguous");
    *open = ir::exact_quotient(count, known).value_or(ir::floordiv(count, known));
  }
  decline_if(!equal(ir::product(sizes), count), "the shapes have different numbers of elements");
  return sizes;
}

Tensor view_with(Tensor x, const Shape& sizes, Shape strides) {
  return invertible(
      "aten.view.default", {x, sizes}, restrided(x, sizes, std::move(strides)),
      [=](Tensor parent) { return view(parent, sizes); }, back_to_shape_of(x));
}

Tensor unflatten(Tensor x, std::int64_t dim, const Shape& parts) {
  const Shape middle = inferred(parts, x.size(dim));
  Shape sizes = x.sizes();
  decline_if(sizes.empty(), "the tensor has no dimension");
  sizes.insert(sizes.erase(sizes.begin() + x.dim(dim)), middle.begin(), middle.end());
  return view(x, sizes);
}

/// The type of `x` without those of `dims` that have size 1.
Type squeezed_type(Tensor x, const Ints& dims) {
  Ints kept = dims_of(x);
  for (const std::int64_t d : dims) {
    if (is_one(x.size(d))) std::erase(kept, x.dim(d));
  }
  return with_dims(x, kept);
}

Tensor squeeze_dims(Tensor x, const Ints& dims) {
  return invertible(
      "aten.squeeze.dims", {x, list_of(dims)}, squeezed_type(x, dims),
      [=](Tensor parent) { return squeeze_dims(parent, dims); }, back_to_shape_of(x));
}

Tensor movedim(Tensor x, const Ints& sources, const Ints& destinations) {
  if (x.rank() == 0) return alias(x);
  Ints order(x.rank(), -1);
  Ints rest = dims_of(x);
  for (std::size_t i = 0; i < sources.size(); ++i) {
    order[x.dim(destinations.at(i))] = x.dim(sources[i]);
    std::erase(rest, x.dim(sources[i]));
  }
  std::size_t next = 0;
  for (std::int64_t& d : order) {
    if (d < 0) d = rest.at(next++);
  }
  return permute(x, order);
}

Tensor reversed_dims(Tensor x) {
  Ints dims = dims_of(x);
  std::ranges::reverse(dims);
  return permute(x, dims);
}

Tensors meshgrid(Tensors axes, const std::optional<std::string>& indexing) {
  const bool swapped = indexing == "xy" && axes.size() > 1;
  if (swapped) std::swap(axes[0], axes[1]);
  Shape sizes;
  for (const Tensor axis : axes) sizes.push_back(axis.numel());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Shape line(axes.size(), 1);
    line[i] = sizes[i];
    axes[i] = expand(view(axes[i], line), sizes);
  }
  if (swapped) std::swap(axes[0], axes[1]);
  return axes;
}

}  // namespace

Tensor alias(Tensor x) {
  return invertible("aten.alias.default", {x}, x.type(), alias, [](Tensor y) { return y; });
}

Tensor view(Tensor x, Shape sizes) {
  sizes = inferred(std::move(sizes), x.numel());
  std::optional<Shape> strides = view_strides(x, sizes);
  decline_if(!strides, "the strides do not allow the view");
  return view_with(x, sizes, std::move(*strides));
}

Tensor reshape(Tensor x, Shape sizes) {
  sizes = inferred(std::move(sizes), x.numel());
  if (std::optional<Shape> strides = view_strides(x, sizes)) return view_with(x, sizes, std::move(*strides));
  return view_with(clone(x, Format::contiguous_format), sizes, ir::contiguous_strides(sizes));
}

Tensor flatten(Tensor x, std::int64_t first, std::int64_t last) {
  if (x.rank() == 0) return reshape(x, {1});
  if (x.dim(first) == x.dim(last)) return x;
  decline_if(x.dim(first) > x.dim(last), "the dimensions are out of order");
  Shape sizes = x.sizes();
  const auto begin = sizes.begin() + x.dim(first);
  const auto end = sizes.begin() + x.dim(last) + 1;
  *begin = ir::product({begin, end});
  sizes.erase(begin + 1, end);
  return reshape(x, sizes);
}

Tensor expand(Tensor x, Shape sizes) {
  const int added = static_cast<int>(sizes.size()) - x.rank();
  decline_if(added < 0, "there are fewer sizes than dimensions");
  Shape strides(sizes.size(), 0);
  for (int d = 0; d < x.rank(); ++d) {
    Expr& size = sizes[added + d];
    if (size == -1 || (x.size(d) != 1 && equal(size, x.size(d)))) size = x.size(d);
    if (size == x.size(d)) strides[added + d] = x.stride(d);
    decline_if(size != x.size(d) && !is_one(x.size(d)), "only a size of 1 can be expanded");
  }
  const Tensor y = emit("aten.expand.default", {x, sizes, false}, restrided(x, sizes, std::move(strides)));
  View how{.replay = [=](Tensor parent) { return expand(parent, y.sizes()); }};
  if (y.numel() == x.numel()) how.put_back = [=](Tensor, Tensor part) { return reshape(part, x.sizes()); };
  return as_view(y.derive(x, [](Tensor g) { return g; }), x, std::move(how));
}

Tensor permute(Tensor x, Ints dims) {
  for (std::int64_t& d : dims) d = x.dim(d);
  decline_if(!std::ranges::is_permutation(dims, dims_of(x)), "the dimensions are no permutation");
  Ints inverse(dims.size());
  for (int d = 0; d < x.rank(); ++d) inverse[dims[d]] = d;
  return invertible(
      "aten.permute.default", {x, list_of(dims)}, with_dims(x, dims),
      [=](Tensor parent) { return permute(parent, dims); }, [=](Tensor y) { return permute(y, inverse); });
}

Tensor transpose(Tensor x, std::int64_t a, std::int64_t b) {
  Ints dims = dims_of(x);
  if (!dims.empty()) std::swap(dims[x.dim(a)], dims[x.dim(b)]);
  const auto again = [=](Tensor other) { return transpose(other, a, b); };
  return invertible("aten.transpose.int", {x, a, b}, with_dims(x, dims), again, again);
}

Tensor transposed(Tensor x) {
  decline_if(x.rank() > 2, "the tensor has more than two dimensions");
  return invertible("aten.t.default", {x}, x.rank() == 2 ? with_dims(x, {1, 0}) : x.type(), transposed, transposed);
}

Tensor squeeze(Tensor x, std::int64_t dim) {
  return invertible(
      "aten.squeeze.dim", {x, dim}, squeezed_type(x, {dim}), [=](Tensor parent) { return squeeze(parent, dim); },
      back_to_shape_of(x));
}

Tensor unsqueeze(Tensor x, std::int64_t dim) {
  const std::int64_t at = dim < 0 ? dim + x.rank() + 1 : dim;
  decline_if(at < 0 || at > x.rank(), "the dimension is out of range");
  Type type = x.type();
  type.sizes.insert(type.sizes.begin() + at, 1);
  type.strides.insert(type.strides.begin() + at, at == x.rank() ? Expr(1) : x.size(at) * x.stride(at));
  return invertible(
      "aten.unsqueeze.default", {x, dim}, std::move(type), [=](Tensor parent) { return unsqueeze(parent, at); },
      [=](Tensor y) { return squeeze(y, at); });
}

Tensors broadcast_tensors(Tensors tensors) {
  Shape sizes;
  for (const Tensor x : tensors) sizes = broadcast(sizes, x.sizes());
  for (Tensor& x : tensors) x = x.sizes() == sizes ? x : expand(x, sizes);
  return tensors;
}

void add_view_rules(Rules& rules) {
  rules.add("method.view", "input, *size", view);
  rules.add("aten.alias", "input", alias);
  rules.add("aten._unsafe_view", "input, size", view);
  rules.add("method.view_as", "input, other", [](Tensor x, Tensor other) { return view(x, other.sizes()); });
  rules.add("reshape", "input, *shape", reshape);
  rules.add("method.reshape_as", "input, other", [](Tensor x, Tensor other) { return reshape(x, other.sizes()); });
  rules.add("flatten", "input, start_dim=0, end_dim=-1", flatten);
  rules.add("ravel", "input", [](Tensor x) { return view(contiguous(x), {-1}); });
  rules.add("unflatten", "input, dim, sizes", unflatten);
  rules.add("method.expand broadcast_to", "input, *size", expand);
  rules.add("method.expand_as", "input, other", [](Tensor x, Tensor other) { return expand(x, other.sizes()); });
  rules.add("torch.broadcast_tensors", "*tensors", broadcast_tensors);
  rules.add("torch.meshgrid", "*tensors, indexing=None", meshgrid);
  rules.add("permute", "input, *dims", permute);
  rules.add("transpose swapdims swapaxes", "input, dim0, dim1", transpose).reshaping("transpose_");
  rules.add("t", "input", transposed).reshaping("t_");
  rules.add("aten.numpy_T aten.matrix_H", "input", reversed_dims);
  rules.add("aten.mT aten.mH adjoint", "input", [](Tensor x) { return transpose(x, -2, -1); });
  rules.add("movedim moveaxis", "input, source, destination", movedim);
  rules.add("squeeze", "input", [](Tensor x) { return squeeze_dims(x, dims_of(x)); }).reshaping("squeeze_");
  rules.add("squeeze", "input, dim", squeeze).reshaping("squeeze_");
  rules.add("squeeze", "input, *dim", squeeze_dims).reshaping("squeeze_");
  rules.add("unsqueeze", "input, dim", unsqueeze).reshaping("unsqueeze_");
}

}  // namespace fxfarm::frontend
