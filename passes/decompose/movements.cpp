#include "ir/ops.hpp"
#include "passes/decompose/call.hpp"

namespace fxfarm::passes::decompositions {
namespace {

/// The arguments after the gradient and the sizes are those of the scatter op.
Results scatter_into_zeros(const Call& c, const char* op, std::size_t count) {
  ir::ArgList args = {full(c.emitter(), c.result(), 0).arg(), c.arg(0)};
  for (std::size_t i = 2; i < count; ++i) args.push_back(c.arg(i));
  return {emit(c.emitter(), op, std::move(args), c.result())};
}

Results slice_backward(const Call& c) { return scatter_into_zeros(c, "aten.slice_scatter.default", 6); }
Results select_backward(const Call& c) { return scatter_into_zeros(c, "aten.select_scatter.default", 4); }

/// (gradient, indices, rows, padding index, scale by frequency). ATen's own op spends most of its time in page faults
/// on the zeros, which a kernel writes to memory that is kept between steps.
Results embedding_backward(const Call& c) {
  const ir::Type table = c.result();
  require(!ir::is_half(table.dtype) && c.arg(3).get<std::int64_t>() != nullptr && !c.arg(4).boolean());
  const auto reshaped = [](const Tensor& x, const ir::Shape& sizes) {
    return view(copy(x, ir::Type::contiguous(x.dtype(), x.sizes())), sizes);
  };
  const Tensor indices = reshaped(c.raw(1), {c.raw(1).type().numel()});
  Tensor rows = reshaped(c.real(0), {indices.size(0), table.sizes[1]});
  if (c.arg(3).integer() >= 0) rows = where(unsqueeze(unequal(indices, c.raw(3)), 1), rows, 0);
  const Tensor zeros = full(c.emitter(), table, 0);
  return {emit(c.emitter(), "aten.index_add.default", {zeros.arg(), 0, indices.arg(), rows.arg(), 1}, table)};
}

Results stack(const Call& c) {
  require(c.result().numel() != 0);
  const int dim = ir::wrap_dim(c.arg(1).integer(), c.result().rank());
  ir::ArgList parts;
  for (const ir::Arg& part : c.arg(0).list()) parts.push_back(unsqueeze({c.emitter(), part.value()}, dim).arg());
  return {emit(c.emitter(), "aten.cat.default", {std::move(parts), dim}, c.result())};
}

/// Gives each dimension an outer one of stride zero, and copies.
Results repeat(const Call& c) {
  const ir::Shape repeats = c.arg(1).shape();
  ir::Shape sizes = c.raw(0).sizes();
  require(repeats.size() >= sizes.size() && c.result().numel() != 0);
  sizes.insert(sizes.begin(), repeats.size() - sizes.size(), 1);
  ir::Shape single;
  ir::Shape repeated;
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    single.insert(single.end(), {1, sizes[d]});
    repeated.insert(repeated.end(), {repeats[d], sizes[d]});
  }
  const Tensor tiles = expand(view(c.raw(0), single), repeated);
  return {view(copy(tiles, ir::Type::contiguous(tiles.dtype(), repeated)), c.result().sizes)};
}

/// For each element of a matrix, the number of its diagonal.
Tensor diagonals(const Tensor& x) {
  require(x.rank() >= 2);
  const Tensor rows = unsqueeze(arange(x.emitter(), x.size(x.rank() - 2)), 1);
  return arange(x.emitter(), x.size(x.rank() - 1)) - rows;
}

Results lower_triangle(const Call& c) { return {where(diagonals(c.raw(0)) <= c.raw(1), c.raw(0), 0)}; }
Results upper_triangle(const Call& c) { return {where(diagonals(c.raw(0)) >= c.raw(1), c.raw(0), 0)}; }

/// (x, shifts, dims)
Results roll(const Call& c) {
  Tensor x = c.raw(0);
  const ir::Shape shifts = c.arg(1).shape();
  const std::vector<std::int64_t> dims = c.arg(2).integers();
  require(x.rank() > 0 && !dims.empty() && dims.size() == shifts.size());
  for (std::size_t i = 0; i < dims.size(); ++i) {
    const int dim = ir::wrap_dim(dims[i], x.rank());
    const ir::Expr size = x.size(dim);
    require(size.is_constant() && shifts[i].is_constant());
    const ir::Expr seam = ir::mod(-shifts[i], size);
    if (seam == 0) continue;
    const ir::ArgList parts = {narrow(x, dim, seam, size).arg(), narrow(x, dim, 0, seam).arg()};
    x = emit(c.emitter(), "aten.cat.default", {parts, dim}, c.result());
  }
  return {x};
}

constexpr Decomposition table[] = {
    {"aten.slice_backward.default", slice_backward},
    {"aten.select_backward.default", select_backward},
    {"aten.embedding_dense_backward.default", embedding_backward},
    {"aten.stack.default", stack},
    {"aten.repeat.default", repeat},
    {"aten.tril.default", lower_triangle},
    {"aten.triu.default", upper_triangle},
    {"aten.roll.default", roll},
};

}  // namespace

std::span<const Decomposition> movements() { return table; }

}  // namespace fxfarm::passes::decompositions
