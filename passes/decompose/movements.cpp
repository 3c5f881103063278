#include "ir/ops.hpp"
#include "passes/decompose/call.hpp"

namespace fxfarm::passes::decompositions {
namespace {

/// The arguments after the gradient and the sizes are those of the scatter op.
Results scatter_into_zeros(const Call& c, const char* op) {
  ir::ArgList args = {full(c.emitter(), c.result(), 0).arg(), c.arg("grad")};
  for (const ir::Parameter& each : ir::parameters_of(op).subspan(2)) args.push_back(c.arg(each.name));
  return {emit(c.emitter(), op, std::move(args), c.result())};
}

Results slice_backward(const Call& c) { return scatter_into_zeros(c, "aten.slice_scatter.default"); }
Results select_backward(const Call& c) { return scatter_into_zeros(c, "aten.select_scatter.default"); }

/// ATen's own op spends most of its time in page faults
/// on the zeros, which a kernel writes to memory that is kept between steps.
Results embedding_backward(const Call& c) {
  const ir::Type table = c.result();
  require(!ir::is_half(table.dtype) && c.arg("padding_idx").get<std::int64_t>() != nullptr &&
          !c.arg("scale_grad_by_freq").boolean());
  const auto reshaped = [](const Tensor& x, const ir::Shape& sizes) {
    return view(copy(x, ir::Type::contiguous(x.dtype(), x.sizes())), sizes);
  };
  const Tensor indices = reshaped(c.raw("indices"), {c.raw("indices").type().numel()});
  Tensor rows = reshaped(c.real("grad"), {indices.size(0), table.sizes[1]});
  if (c.arg("padding_idx").integer() >= 0) rows = where(unsqueeze(unequal(indices, c.raw("padding_idx")), 1), rows, 0);
  const Tensor zeros = full(c.emitter(), table, 0);
  return {emit(c.emitter(), "aten.index_add.default", {zeros.arg(), 0, indices.arg(), rows.arg(), 1}, table)};
}

Results stack(const Call& c) {
  require(c.result().numel() != 0);
  const int dim = ir::wrap_dim(c.arg("dim").integer(), c.result().rank());
  ir::ArgList parts;
  for (const ir::Arg& part : c.arg("tensors").list())
    parts.push_back(unsqueeze({c.emitter(), part.value()}, dim).arg());
  return {emit(c.emitter(), "aten.cat.default", {std::move(parts), dim}, c.result())};
}

/// Gives each dimension an outer one of stride zero, and copies.
Results repeat(const Call& c) {
  const ir::Shape repeats = c.arg("repeats").shape();
  ir::Shape sizes = c.raw("self").sizes();
  require(repeats.size() >= sizes.size() && c.result().numel() != 0);
  sizes.insert(sizes.begin(), repeats.size() - sizes.size(), 1);
  ir::Shape single;
  ir::Shape repeated;
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    single.insert(single.end(), {1, sizes[d]});
    repeated.insert(repeated.end(), {repeats[d], sizes[d]});
  }
  const Tensor tiles = expand(view(c.raw("self"), single), repeated);
  return {view(copy(tiles, ir::Type::contiguous(tiles.dtype(), repeated)), c.result().sizes)};
}

/// For each element of a matrix, the number of its diagonal.
Tensor diagonals(const Tensor& x) {
  require(x.rank() >= 2);
  const Tensor rows = unsqueeze(arange(x.emitter(), x.size(x.rank() - 2)), 1);
  return arange(x.emitter(), x.size(x.rank() - 1)) - rows;
}

Results lower_triangle(const Call& c) {
  return {where(diagonals(c.raw("self")) <= c.raw("diagonal"), c.raw("self"), 0)};
}
Results upper_triangle(const Call& c) {
  return {where(diagonals(c.raw("self")) >= c.raw("diagonal"), c.raw("self"), 0)};
}

Results roll(const Call& c) {
  Tensor x = c.raw("self");
  const ir::Shape shifts = c.arg("shifts").shape();
  const std::vector<std::int64_t> dims = c.arg("dims").integers();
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

}  // namespace

// clang-format off
const ir::OpRules<Decomposition> movements(ir::OpKind::compound, {
    {"aten.slice_backward.default", "Tensor grad, int[] input_sizes, int dim, int start, int end, int step", slice_backward},
    {"aten.select_backward.default", "Tensor grad, int[] input_sizes, int dim, int index", select_backward},
    {"aten.embedding_dense_backward.default", "Tensor grad, Tensor indices, int num_weights, int padding_idx, bool scale_grad_by_freq", embedding_backward},
    {"aten.stack.default", "Tensor[] tensors, int dim", stack},
    {"aten.repeat.default", "Tensor self, int[] repeats", repeat},
    {"aten.tril.default", "Tensor self, int diagonal", lower_triangle},
    {"aten.triu.default", "Tensor self, int diagonal", upper_triangle},
    {"aten.roll.default", "Tensor self, int[] shifts, int[] dims", roll},
});
// clang-format on

}  // namespace fxfarm::passes::decompositions
