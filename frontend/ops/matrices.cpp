// Diagonals, triangular systems, and the products of vectors and blocks.
#include <algorithm>

#include "frontend/aliasing.hpp"
#include "frontend/ops.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

Tensor diag_embed(Tensor x, std::int64_t offset, std::int64_t dim1, std::int64_t dim2) {
  const int rank = x.rank() + 1;
  const std::int64_t first = dim1 < 0 ? dim1 + rank : dim1;
  const std::int64_t second = dim2 < 0 ? dim2 + rank : dim2;
  const auto [low, high] = std::minmax(first, second);
  decline_if(x.rank() == 0 || low < 0 || low == high || high >= rank, "the dimensions are out of range");
  const Expr side = offset < 0 ? x.size(-1) - offset : x.size(-1) + offset;
  Shape sizes(x.sizes().begin(), x.sizes().end() - 1);
  for (const std::int64_t d : {low, high}) sizes.insert(sizes.begin() + d, side);
  return emit("aten.diag_embed.default", {x, offset, first, second}, Type::contiguous(x.dtype(), sizes))
      .derive(x, [=](Tensor g) { return diagonal(g, offset, first, second); });
}

Tensor diag(Tensor x, std::int64_t offset) {
  return x.rank() == 1 ? diag_embed(x, offset, 0, 1) : clone(diagonal(x, offset, 0, 1));
}

Tensor kron(Tensor a, Tensor b) {
  const int rank = std::max(a.rank(), b.rank());
  Shape outer;
  Shape inner;
  Shape sizes;
  for (int d = -rank; d < 0; ++d) {
    const Expr blocks = d < -a.rank() ? 1 : a.size(d);
    const Expr length = d < -b.rank() ? 1 : b.size(d);
    outer.insert(outer.end(), {blocks, 1});
    inner.insert(inner.end(), {1, length});
    sizes.push_back(blocks * length);
  }
  const Tensor factors = reshape(a, outer);
  return reshape(factors * reshape(b, inner), sizes);
}

Tensor cross(Tensor a, Tensor b, std::int64_t dim) {
  const Type type = Type::contiguous(a.dtype(), broadcast(a.sizes(), b.sizes()));
  return emit("aten.linalg_cross.default", {a, b, dim}, type)
      .derive(a, [=](Tensor g) { return cross(b, g, dim); })
      .derive(b, [=](Tensor g) { return cross(g, a, dim); });
}

/// Solves `a @ y == b`. LAPACK lays the result out by columns.
Tensor solve_triangular(Tensor a, Tensor b, bool upper, bool left, bool unit_diagonal) {
  decline_if(!left || a.rank() != b.rank() || a.rank() < 2, "it solves from the right, or the ranks differ");
  for (int d = 0; d < a.rank() - 2; ++d) decline_if(!equal(a.size(d), b.size(d)), "the batches differ");
  Shape turned = b.sizes();
  std::swap(turned[b.rank() - 2], turned.back());
  Type type{.dtype = b.dtype(), .sizes = b.sizes(), .strides = ir::contiguous_strides(turned)};
  std::swap(type.strides[b.rank() - 2], type.strides.back());
  const Tensor y = emit("aten.linalg_solve_triangular.default", {a, b, upper, true, unit_diagonal}, std::move(type));
  derive_all({y}, {a, b}, [=](const Tensors& gradients, const Wanted&) {
    const Tensor of_b = solve_triangular(transpose(a, -2, -1), gradients[0], !upper, true, unit_diagonal);
    const Tensor of_a = -matmul(of_b, transpose(y, -2, -1));
    const int skipped = unit_diagonal ? 1 : 0;
    return Tensors{upper ? triu(of_a, skipped) : tril(of_a, -skipped), of_b};
  });
  return y;
}

}  // namespace

void add_matrix_rules(Rules& rules) {
  rules.add("diag_embed", "input, offset=0, dim1=-2, dim2=-1", diag_embed);
  rules.add("diag", "input, diagonal=0", diag);
  rules.add("trace", "input", [](Tensor x) { return sum(diagonal(autocast_float(x), 0, 0, 1)); });
  rules.add("fill_diagonal_", "input, fill_value, wrap=False", [](Tensor x, const Scalar& value) {
    decline_if(x.rank() != 2, "the tensor is no matrix");
    const Tensor line = diagonal(x, 0, 0, 1);
    overwrite(line, fill(line, value));
    return x;
  });
  rules.add("kron", "input, other", kron);
  rules.add("cross", "input, other, dim", cross);
  rules.add("torch._C._linalg.linalg_cross", "input, other, *, dim=-1", cross);
  rules.add("torch._C._linalg.linalg_solve_triangular", "A, B, *, upper, left=True, unitriangular=False",
            solve_triangular);
}

}  // namespace fxfarm::frontend
