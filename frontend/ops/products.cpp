// Matrix products.
#include <algorithm>

#include "frontend/ops.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

Type product_type(Tensor a, Tensor b, int rank) {
  decline_if(a.rank() != rank || b.rank() != rank || a.dtype() != b.dtype(), "the ranks or dtypes do not fit");
  decline_if(!equal(a.size(-1), b.size(-2)) || (rank == 3 && !equal(a.size(0), b.size(0))), "the sizes do not fit");
  Shape sizes = a.sizes();
  sizes.back() = b.size(-1);
  return Type::contiguous(a.dtype(), std::move(sizes));
}

Tensor mm(Tensor a, Tensor b);

/// `a @ b` laid out as `operand` is, so that a parameter's gradient needs no copy.
Tensor product_like(Tensor operand, Tensor a, Tensor b) {
  const bool column_major = operand.stride(0) == 1 && operand.stride(1) == operand.size(0);
  if (!column_major) return mm(a, b);
  const Tensor first = transposed(b);
  return transposed(mm(first, transposed(a)));
}

Tensor derive_product(Tensor y, Tensor a, Tensor b, const Scalar& alpha) {
  const auto times = [](Tensor operand, Tensor left, Tensor right) {
    return operand.rank() == 2 ? product_like(operand, left, right) : bmm(left, right);
  };
  const auto turned = [](Tensor x) { return x.rank() == 2 ? transposed(x) : transpose(x, 1, 2); };
  return y.derive(a, [=](Tensor g) { return scaled(times(a, g, turned(b)), alpha); }).derive(b, [=](Tensor g) {
    return scaled(times(b, turned(a), g), alpha);
  });
}

Tensor product(std::string_view op, int rank, Tensor a, Tensor b) {
  a = autocast_low(a);
  b = autocast_low(b);
  return derive_product(emit(op, {a, b}, product_type(a, b, rank)), a, b, 1);
}

Tensor biased_product(std::string_view op, int rank, Tensor bias, Tensor a, Tensor b, const Scalar& beta,
                      const Scalar& alpha) {
  bias = autocast_low(bias);
  a = autocast_low(a);
  b = autocast_low(b);
  decline_if(bias.dtype() != a.dtype(), "the dtypes differ");
  const Tensor y = emit(op, {bias, a, b, beta, alpha}, product_type(a, b, rank));
  return derive_product(y.derive(bias, [=](Tensor g) { return scaled(g, beta); }), a, b, alpha);
}

Tensor mm(Tensor a, Tensor b) { return product("aten.mm.default", 2, a, b); }

Tensor addmm(Tensor bias, Tensor a, Tensor b, const Scalar& beta, const Scalar& alpha) {
  return biased_product("aten.addmm.default", 2, bias, a, b, beta, alpha);
}

Tensor outer(Tensor a, Tensor b) { return reshape(a, {a.size(0), 1}) * b; }

Tensor dot(Tensor a, Tensor b) {
  return emit("aten.dot.default", {a, b}, Type::contiguous(a.dtype(), {}))
      .derive(a, [=](Tensor g) { return g * b; })
      .derive(b, [=](Tensor g) { return g * a; });
}

Tensor mv(Tensor matrix, Tensor vector) {
  return emit("aten.mv.default", {matrix, vector}, Type::contiguous(matrix.dtype(), {matrix.size(0)}))
      .derive(matrix, [=](Tensor g) { return outer(g, vector); })
      .derive(vector, [=](Tensor g) { return mv(transposed(matrix), g); });
}

Shape leading(Tensor x, int dropped) { return {x.sizes().begin(), x.sizes().end() - std::min(dropped, x.rank())}; }

Shape extended(Shape sizes, std::initializer_list<Expr> more) {
  sizes.insert(sizes.end(), more);
  return sizes;
}

Tensor as_rows(Tensor x) { return reshape(x, {ir::product(leading(x, 1)), x.size(-1)}); }

/// Whether eager turns a batch times one matrix or vector into a single product.
bool folds(Tensor a, Tensor b) {
  const Tensor batch = a.rank() >= b.rank() ? a : b;
  const Tensor single = a.rank() >= b.rank() ? b : a;
  if (single.rank() > 2) return false;
  if (single.requires_grad()) return true;
  return a.rank() != 2 && is_contiguous(batch);
}

Tensor folded_matmul(Tensor a, Tensor b) {
  if (b.rank() > a.rank()) {
    const Tensor batch = transpose(b, -2, -1);
    return a.rank() == 1 ? folded_matmul(batch, a) : contiguous(transpose(folded_matmul(batch, transposed(a)), -2, -1));
  }
  if (b.rank() == 1) return view(mv(as_rows(a), b), leading(a, 1));
  return view(mm(as_rows(a), b), extended(leading(a, 1), {b.size(1)}));
}

Tensor batched_matmul(Tensor a, Tensor b) {
  const Shape batch = broadcast(leading(a, 2), leading(b, 2));
  Shape sizes = batch;
  if (a.rank() > 1) sizes.push_back(a.size(-2));
  if (b.rank() > 1) sizes.push_back(b.size(-1));
  const auto stacked = [&](Tensor x) {
    return reshape(expand(x, extended(batch, {x.size(-2), x.size(-1)})), {ir::product(batch), x.size(-2), x.size(-1)});
  };
  const Tensor left = stacked(a.rank() == 1 ? unsqueeze(a, 0) : a);
  const Tensor right = stacked(b.rank() == 1 ? unsqueeze(b, 1) : b);
  return view(bmm(left, right), sizes);
}

Tensor bilinear(Tensor a, Tensor b, Tensor weight, Tensor bias) {
  const Override no_autocast(tracing().autocast.enabled, false);
  const Tensor half = matmul(a, flatten(transpose(weight, 0, 1), 1));
  const Tensor rows = view(half, extended(leading(a, 1), {weight.size(0), weight.size(2)}));
  const Tensor y = sum(rows * unsqueeze(b, -2), {-1});
  return bias ? y + bias : y;
}

/// `axes` is a count of dimensions, or a pair of lists of them.
Tensor tensordot(Tensor a, Tensor b, const Arg& axes) {
  Ints ours;
  Ints theirs;
  if (std::int64_t count = 0; read(axes, count)) {
    decline_if(count > a.rank(), "there are too many dimensions");
    for (std::int64_t d = 0; d < count; ++d) {
      ours.push_back(d - count);
      theirs.push_back(d);
    }
  } else {
    const ArgList* lists = items_of(axes);
    decline_if(!lists || !read(lists->at(0), ours) || !read(lists->at(1), theirs), "the dimensions are no lists");
  }
  Shape sizes;
  const auto as_matrix = [&](Tensor x, Ints summed) {
    Expr width = 1;
    for (std::int64_t& d : summed) width = width * x.size(d = x.dim(d));
    Ints order;
    Expr height = 1;
    for (int d = 0; d < x.rank(); ++d) {
      if (std::ranges::count(summed, d) > 0) continue;
      order.push_back(d);
      height = height * sizes.emplace_back(x.size(d));
    }
    order.insert(order.end(), summed.begin(), summed.end());
    return reshape(permute(x, order), {height, width});
  };
  for (std::size_t i = 0; i < ours.size(); ++i) {
    decline_if(!equal(a.size(ours[i]), b.size(theirs.at(i))), "a summed dimension is broadcast");
  }
  const Tensor left = as_matrix(a, ours);
  const Tensor right = as_matrix(b, theirs);
  return view(mm(left, transposed(right)), sizes);
}

/// Each run of rows, which ends where `ends` says, times a matrix of its own: the experts of a mixture.
Tensor grouped_mm(Tensor rows, Tensor matrices, Tensor ends) {
  decline_if(rows.rank() != 2 || matrices.rank() != 3, "it is not rows times a stack of matrices");
  const auto grouped = [=](Tensor a, Tensor b, Shape sizes) {
    return emit("aten._grouped_mm.default", {a, b, ends, Arg(), Arg()}, Type::contiguous(a.dtype(), std::move(sizes)));
  };
  // ATen takes only rows that start on a multiple of 16 bytes, which goes for the gradient's too.
  const Expr row_bytes = matrices.size(2) * ir::byte_size(rows.dtype());
  decline_if(!equal(ir::mod(row_bytes, 16), 0), "the result's rows are not aligned");
  return grouped(rows, matrices, {rows.size(0), matrices.size(2)})
      .derive(rows,
              [=](Tensor g) {
                const Tensor dense = contiguous(g);
                return grouped(dense, transpose(matrices, 1, 2), rows.sizes());
              })
      .derive(matrices, [=](Tensor g) {
        const Shape turned{matrices.size(0), matrices.size(2), matrices.size(1)};
        return transpose(grouped(transposed(contiguous(g)), rows, turned), 1, 2);
      });
}

}  // namespace

Tensor bmm(Tensor a, Tensor b) { return product("aten.bmm.default", 3, a, b); }

Tensor baddbmm(Tensor bias, Tensor a, Tensor b, const Scalar& beta, const Scalar& alpha) {
  return biased_product("aten.baddbmm.default", 3, bias, a, b, beta, alpha);
}

Tensor matmul(Tensor a, Tensor b) {
  a = autocast_low(a);
  b = autocast_low(b);
  decline_if(a.rank() == 0 || b.rank() == 0, "an operand has no dimension");
  if (a.rank() > 2 || b.rank() > 2) return folds(a, b) ? folded_matmul(a, b) : batched_matmul(a, b);
  if (b.rank() == 1) return a.rank() == 1 ? dot(a, b) : mv(a, b);
  return a.rank() == 1 ? squeeze(mm(unsqueeze(a, 0), b), 0) : mm(a, b);
}

Tensor linear(Tensor x, Tensor weight, Tensor bias) {
  x = autocast_low(x);
  weight = autocast_low(weight);
  bias = autocast_low(bias);
  if (!bias) return matmul(x, transposed(weight));
  if (x.rank() == 2 && weight.rank() == 2) return addmm(bias, x, transposed(weight), 1, 1);
  if (weight.rank() != 2 || bias.rank() != 1 || !is_contiguous(x)) {
    const Tensor y = matmul(x, transposed(weight));
    return to(y + bias, y.dtype());
  }
  const Tensor rows = as_rows(x);
  return view(addmm(bias, rows, transposed(weight), 1, 1), extended(leading(x, 1), {weight.size(0)}));
}

void add_product_rules(Rules& rules) {
  rules.add("mm", "input, mat2", mm);
  rules.add("bmm", "input, mat2", bmm);
  rules.add("addmm", "input, mat1, mat2, *, beta=1, alpha=1", addmm);
  rules.add("baddbmm", "input, batch1, batch2, *, beta=1, alpha=1", baddbmm);
  rules.add("dot", "input, tensor", dot);
  rules.add("vdot", "input, other", dot);
  rules.add("mv", "input, vec", mv);
  rules.add("outer ger", "input, vec2", outer);
  rules.add("matmul operator.matmul torch._C._linalg.linalg_matmul", "input, other", matmul);
  rules.add("torch.bilinear", "input1, input2, weight, bias=None", bilinear);
  rules.add("F.linear", "input, weight, bias=None", linear);
  rules.add("torch.tensordot", "a, b, dims=2", tensordot);
  rules.add("torch.nn.functional.grouped_mm torch._grouped_mm", "mat_a, mat_b, offs, bias=None, out_dtype=None",
            grouped_mm);
}

}  // namespace fxfarm::frontend
