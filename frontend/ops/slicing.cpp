// Views of parts of a tensor.
#include "frontend/aliasing.hpp"
#include "frontend/ops.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

/// More results than this come from a size that is better left symbolic, or from a hostile graph.
constexpr std::int64_t most_pieces = 1 << 16;

/// Emits aten.NAME(x, place…), which has the ops NAME_backward and NAME_scatter.
Tensor part_of(Tensor x, const std::string& name, const char* overload, const ArgList& place, Type type,
               std::function<Tensor(Tensor)> replay) {
  const auto at_place = [=](ArgList args) {
    args.insert(args.end(), place.begin(), place.end());
    return args;
  };
  const Tensor y = emit("aten." + name + overload, at_place({x}), std::move(type)).derive(x, [=](Tensor g) {
    return emit("aten." + name + "_backward.default", at_place({g, x.sizes()}), Type::contiguous(g.dtype(), x.sizes()));
  });
  const auto put_back = [=](Tensor parent, Tensor part) {
    const auto scatter = [=](Tensor whole, Tensor piece) {
      return emit("aten." + name + "_scatter.default", at_place({whole, piece}), like(whole, whole.dtype()));
    };
    return scatter(parent, part)
        .derive(parent, [=](Tensor g) { return scatter(g, zeros_like(part)); })
        .derive(part, replay);
  };
  return as_view(y, x, {.replay = std::move(replay), .put_back = put_back});
}

Type sliced_type(Tensor x, int dim, const Expr& start, const Expr& length, const Expr& step) {
  decline_if(x.rank() == 0, "the tensor has no dimension");
  Type type = x.type();
  type.offset = type.offset + start * x.stride(dim);
  type.sizes[dim] = length;
  type.strides[dim] = x.stride(dim) * step;
  return type;
}

/// A bound of a slice as Python reads it.
Expr bound(Expr index, const Expr& size) {
  if (index == INT64_MAX) return size;
  if (less(index, 0)) index = index + size;
  return less(index, 0) ? 0 : at_most(index, size) ? index : size;
}

Tensor narrow(Tensor x, std::int64_t dim, Expr start, const Expr& length) {
  if (less(start, 0)) start = start + x.size(dim);
  return slice(x, dim, start, start + length);
}

/// The value of a size that decides how many results there are.
std::int64_t piece_count(const Expr& count) {
  const std::int64_t value = tracing().sizes.sample(count);
  decline_if(value < 0 || value > most_pieces || !equal(count, value), "the number of pieces is out of range");
  return value;
}

Tensors split_evenly(Tensor x, const Expr& length, std::int64_t dim) {
  const Expr size = x.size(dim);
  if (at_most(size, length)) return split(x, {size}, dim);
  decline_if(!less(0, length), "the pieces are empty");
  Shape lengths(piece_count(ir::exact_quotient(size, length).value_or(ir::ceil_div(size, length))), length);
  lengths.back() = size - length * (std::ssize(lengths) - 1);
  return split(x, lengths, dim);
}

Tensors split_at(Tensor x, const Shape& cuts, std::int64_t dim) {
  Tensors pieces;
  std::optional<Expr> start;
  for (const Expr& cut : cuts) pieces.push_back(slice(x, dim, std::exchange(start, cut), cut));
  pieces.push_back(slice(x, dim, start, {}));
  return pieces;
}

Tensors split_into(Tensor x, std::int64_t count, std::int64_t dim) {
  const Expr shortest = ir::floordiv(x.size(dim), piece_count(count));
  const std::int64_t longer = piece_count(ir::mod(x.size(dim), count));
  Shape cuts;
  for (std::int64_t i = 1; i < count; ++i) cuts.push_back(shortest * i + std::min(i, longer));
  return split_at(x, cuts, dim);
}

/// Gives the pieces one gradient that joins theirs, where each on its own would make a tensor as large as the whole.
template <class Take, class Join>
Tensors pieces_of(Tensor x, std::size_t count, Take take, Join join, std::int64_t dim) {
  const bool tracked = tracing().grad_enabled;
  Tensors pieces;
  {
    const NoGrad no_grad;
    for (std::size_t i = 0; i < count; ++i) pieces.push_back(take(i));
  }
  for (const Tensor piece : pieces) piece->view->tie = tracked ? Tie::tracked : Tie::untracked;
  derive_all(pieces, {x}, [=](Tensors gradients, const Wanted&) {
    for (std::size_t i = 0; i < count; ++i) {
      if (!gradients[i]) gradients[i] = full(pieces[i].sizes(), 0, x.dtype());
    }
    return Tensors{join(std::move(gradients), dim)};
  });
  return pieces;
}

/// A copy of `x` with `values` in the place of `part`, which is a view of it.
Tensor scattered(Tensor x, Tensor part, Tensor values) {
  decline_if(!ir::is_dense(x.type()) || x.type().offset != 0, "the tensor is a part of another");
  decline_if(!equal(values.sizes(), part.sizes()) || values.dtype() != x.dtype(), "the values do not fit");
  return part->view->put_back(x, values);
}

Tensor unfold(Tensor x, std::int64_t dim, std::int64_t window, std::int64_t step) {
  Type type = sliced_type(x, x.dim(dim), 0, ir::floordiv(x.size(dim) - window, step) + 1, step);
  type.sizes.emplace_back(window);
  type.strides.push_back(x.stride(dim));
  const Tensor y = emit("aten.unfold.default", {x, dim, window, step}, std::move(type)).derive(x, [=](Tensor g) {
    return emit("aten.unfold_backward.default", {g, x.sizes(), dim, window, step},
                Type::contiguous(g.dtype(), x.sizes()));
  });
  return as_view(y, x, {.replay = [=](Tensor parent) { return unfold(parent, dim, window, step); }});
}

}  // namespace

Tensor slice(Tensor x, std::int64_t dim, const std::optional<Expr>& start, const std::optional<Expr>& end,
             const Expr& step) {
  decline_if(!less(0, step), "the step is not positive");
  const Expr first = start ? bound(*start, x.size(dim)) : 0;
  Expr last = end ? bound(*end, x.size(dim)) : x.size(dim);
  if (less(last, first)) last = first;
  return part_of(x, "slice", ".Tensor", {x.dim(dim), first, last, step},
                 sliced_type(x, x.dim(dim), first, ir::ceil_div(last - first, step), step),
                 [=](Tensor parent) { return slice(parent, dim, first, last, step); });
}

Tensor select(Tensor x, std::int64_t dim, const Expr& index) {
  const int d = x.dim(dim);
  const Expr at = less(index, 0) ? index + x.size(d) : index;
  decline_if(less(at, 0) || !less(at, x.size(d)), "the index is out of range");
  Type type = sliced_type(x, d, at, 1, 1);
  type.sizes.erase(type.sizes.begin() + d);
  type.strides.erase(type.strides.begin() + d);
  return part_of(x, "select", ".int", {d, at}, std::move(type), [=](Tensor parent) { return select(parent, d, at); });
}

Tensors split(Tensor x, const Shape& lengths, std::int64_t dim) {
  Expr end = 0;
  const auto take = [&](std::size_t i) {
    const Expr start = std::exchange(end, end + lengths[i]);
    return slice(x, dim, start, end);
  };
  const Tensors pieces = pieces_of(x, lengths.size(), take, cat, dim);
  decline_if(!equal(end, x.size(dim)), "the lengths do not add up to the size");
  return pieces;
}

Tensors chunk(Tensor x, std::int64_t count, std::int64_t dim) {
  if (equal(x.size(dim), 0)) return split(x, Shape(piece_count(count), 0), dim);
  return split_evenly(x, ir::ceil_div(x.size(dim), count), dim);
}

Tensors unbind(Tensor x, std::int64_t dim) {
  const auto take = [&](std::size_t i) { return select(x, dim, static_cast<std::int64_t>(i)); };
  return pieces_of(x, piece_count(x.size(dim)), take, stack, x.dim(dim));
}

Tensor diagonal(Tensor x, std::int64_t offset, std::int64_t dim1, std::int64_t dim2) {
  decline_if(x.dim(dim1) == x.dim(dim2), "the dimensions are the same");
  const Expr rows = x.size(dim1) + std::min<std::int64_t>(offset, 0);
  const Expr columns = x.size(dim2) - std::max<std::int64_t>(offset, 0);
  const Expr length = at_most(rows, columns) ? rows : columns;
  Type type{.dtype = x.dtype(), .offset = x.type().offset};
  for (int d = 0; d < x.rank(); ++d) {
    if (d == x.dim(dim1) || d == x.dim(dim2)) continue;
    type.sizes.push_back(x.size(d));
    type.strides.push_back(x.stride(d));
  }
  const bool some = less(0, length);
  if (some) type.offset = type.offset + (offset < 0 ? x.stride(dim1) * -offset : x.stride(dim2) * offset);
  type.sizes.push_back(some ? length : 0);
  type.strides.push_back(x.stride(dim1) + x.stride(dim2));
  return part_of(x, "diagonal", ".default", {offset, x.dim(dim1), x.dim(dim2)}, std::move(type),
                 [=](Tensor parent) { return diagonal(parent, offset, dim1, dim2); });
}

void add_slicing_rules(Rules& rules) {
  rules.add("aten.slice", "input, dim=0, start=None, end=None, step=1", slice);
  rules.add("select", "input, dim, index", select);
  rules.add(
      "slice_scatter", "input, src, dim=0, start=None, end=None, step=1",
      [](Tensor x, Tensor values, std::int64_t dim, const std::optional<Expr>& start, const std::optional<Expr>& end,
         const Expr& step) { return scattered(x, slice(x, dim, start, end, step), values); });
  rules.add("select_scatter", "input, src, dim, index",
            [](Tensor x, Tensor values, std::int64_t dim, const Expr& index) {
              return scattered(x, select(x, dim, index), values);
            });
  rules.add("narrow", "input, dim, start, length", narrow);
  for (const char* parameters : {"input, split_size, dim=0", "tensor, split_size_or_sections, dim=0"}) {
    rules.add("split", parameters, split_evenly);
    rules.add("split split_with_sizes", parameters, split);
  }
  rules.add("chunk", "input, chunks, dim=0", chunk);
  rules.add("tensor_split", "input, sections, dim=0", split_into);
  rules.add("tensor_split", "input, indices, dim=0", split_at);
  rules.add("unbind", "input, dim=0", unbind);
  rules.add("diagonal", "input, offset=0, dim1=0, dim2=1", diagonal);
  rules.add("method.unfold", "input, dimension, size, step", unfold);
}

}  // namespace fxfarm::frontend
