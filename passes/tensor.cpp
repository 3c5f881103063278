#include "passes/tensor.hpp"

#include <algorithm>
#include <limits>

namespace fxfarm::passes {
namespace {

using ir::DType;
using ir::Shape;
using ir::Type;

using Operands = std::vector<const Tensor*>;

const Tensor& first_tensor(const Operands& operands) {
  return **std::ranges::find_if(operands, [](const Tensor* operand) { return !operand->is_number(); });
}

Type laid_out_like(const Tensor& model, DType dtype, Shape sizes) {
  const Type& type = model.type();
  if (ir::is_contiguous(type)) return Type::contiguous(dtype, std::move(sizes));
  Shape strides = ir::dense_strides(sizes, ir::stride_order(type, model.emitter().samples));
  return {.dtype = dtype, .sizes = std::move(sizes), .strides = std::move(strides)};
}

/// The original node is well typed, so two sizes that are not 1 are equal even where that cannot be proved.
Type broadcast_type(DType dtype, const Operands& operands) {
  Shape sizes;
  for (const Tensor* operand : operands) {
    if (operand->is_number()) continue;
    const Shape& own = operand->type().sizes;
    if (own.size() > sizes.size()) sizes.insert(sizes.begin(), own.size() - sizes.size(), 1);
    std::transform(own.rbegin(), own.rend(), sizes.rbegin(), sizes.rbegin(),
                   [](const ir::Expr& a, const ir::Expr& b) { return b == 1 ? a : b; });
  }
  if (const auto layout = first_tensor(operands).emitter().layout) return layout(dtype, sizes);
  for (const Tensor* operand : operands) {
    if (operand->is_number() || operand->type().sizes != sizes) continue;
    const Shape& strides = operand->type().strides;
    if (std::ranges::find(strides, ir::Expr(0)) == strides.end()) return laid_out_like(*operand, dtype, sizes);
  }
  return Type::contiguous(dtype, sizes);
}

Tensor materialised(const Tensor& x, const Tensor& model) {
  if (!x.is_number()) return x;
  const DType dtype = model.dtype();
  return emit(model.emitter(), "aten.scalar_tensor.default", {x.arg(), dtype, {}, {}, {}}, Type::contiguous(dtype, {}));
}

Tensor on_pair(const char* op, const Tensor& a, const Tensor& b, std::optional<DType> dtype, bool has_alpha = false) {
  const Tensor& model = first_tensor({&a, &b});
  ir::ArgList args = {materialised(a, model).arg(), b.arg()};
  if (has_alpha) args.emplace_back(1);
  return emit(model.emitter(), op, std::move(args), broadcast_type(dtype.value_or(model.dtype()), {&a, &b}));
}

Tensor reduce(const char* op, const Tensor& x, const Dims& dims, Keep keep, bool has_dtype) {
  if (dims.empty()) return x;
  Shape sizes;
  for (int d = 0; d < x.rank(); ++d) {
    const bool reduced = std::ranges::find(dims, d) != dims.end();
    if (!reduced || keep == Keep::dims) sizes.push_back(reduced ? ir::Expr(1) : x.size(d));
  }
  ir::ArgList args = {x.arg(), ir::ArgList(dims.begin(), dims.end()), keep == Keep::dims};
  if (has_dtype) args.emplace_back();
  const auto layout = x.emitter().layout != nullptr ? x.emitter().layout : Type::contiguous;
  return emit(x.emitter(), op, std::move(args), layout(x.dtype(), std::move(sizes)));
}

Type with_strides(Type type, const Shape& sizes, const Shape& strides) {
  type.sizes = sizes;
  type.strides = strides;
  return type;
}

/// Walks both shapes from the innermost dimension, and deals each old dimension out to the new ones that make it up.
Shape split_strides(const Type& type, const Shape& sizes) {
  Shape strides(sizes.size());
  std::size_t old = type.sizes.size();
  ir::Expr stride = 1;
  ir::Expr covered = 1;
  for (std::size_t d = sizes.size(); d-- > 0;) {
    if (sizes[d] != 1 && (old == type.sizes.size() || covered == type.sizes[old])) {
      if (old > 0) --old;
      while (old > 0 && type.sizes[old] == 1) --old;
      stride = type.strides.at(old);
      covered = 1;
    }
    strides[d] = stride * covered;
    covered = covered * sizes[d];
  }
  return strides;
}

}  // namespace

Type channels_last(DType dtype, Shape sizes) {
  std::vector<int> order = ir::dim_range(0, static_cast<int>(sizes.size()));
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  Shape strides = ir::dense_strides(sizes, order);
  return {.dtype = dtype, .sizes = std::move(sizes), .strides = std::move(strides)};
}

ir::Expr Tensor::count(const Dims& dims) const {
  ir::Expr count = 1;
  for (const int d : dims) count = count * size(d);
  return count;
}

Tensor emit(const Emitter& emitter, const char* op, ir::ArgList args, Type type) {
  return {emitter, emitter.rewriter.emit(op, std::move(args), std::move(type))};
}

Tensor full(const Emitter& emitter, const Type& type, const ir::Arg& value) {
  return emit(emitter, "aten.full.default", {type.sizes, value, type.dtype, {}, {}, {}}, type);
}

Tensor arange(const Emitter& emitter, const ir::Expr& count) {
  return emit(emitter, "aten.arange.default", {count, DType::int64, {}, {}, {}},
              Type::contiguous(DType::int64, {count}));
}

Tensor arange(const Emitter& emitter, std::int64_t start, std::int64_t step, const ir::Expr& count, DType dtype) {
  return emit(emitter, "aten.arange.start_step", {start, count * step + start, step, dtype, {}, {}, {}},
              Type::contiguous(dtype, {count}));
}

Tensor pointwise(const char* op, const std::vector<Tensor>& operands, DType dtype) {
  ir::ArgList args;
  Operands all;
  for (const Tensor& operand : operands) {
    args.push_back(operand.arg());
    all.push_back(&operand);
  }
  return emit(first_tensor(all).emitter(), op, std::move(args), broadcast_type(dtype, all));
}

Tensor unary(const char* op, const Tensor& x) { return pointwise(op, {x}, x.dtype()); }

Tensor binary(const char* op, const Tensor& a, const Tensor& b) { return on_pair(op, a, b, std::nullopt); }

Tensor cast(const Tensor& x, DType dtype) {
  if (x.is_number() || x.dtype() == dtype) return x;
  return emit(x.emitter(), "aten._to_copy.default", {x.arg(), dtype, {}, {}, {}, false, {}},
              broadcast_type(dtype, {&x}));
}

Tensor copy(const Tensor& x, const Type& type) { return emit(x.emitter(), "aten.clone.default", {x.arg(), {}}, type); }

Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b) {
  const Tensor& model = first_tensor({&a, &b});
  ir::ArgList args = {condition.arg(), materialised(a, model).arg(), materialised(b, model).arg()};
  return emit(model.emitter(), "aten.where.self", std::move(args), broadcast_type(model.dtype(), {&a, &b, &condition}));
}

Tensor operator+(const Tensor& a, const Tensor& b) {
  return a.is_number() ? b + a : on_pair("aten.add.Tensor", a, b, std::nullopt, true);
}
Tensor operator-(const Tensor& a, const Tensor& b) { return on_pair("aten.sub.Tensor", a, b, std::nullopt, true); }
Tensor operator*(const Tensor& a, const Tensor& b) { return a.is_number() ? b * a : binary("aten.mul.Tensor", a, b); }
Tensor operator/(const Tensor& a, const Tensor& b) { return binary("aten.div.Tensor", a, b); }
Tensor operator<(const Tensor& a, const Tensor& b) { return on_pair("aten.lt.Tensor", a, b, DType::bool_); }
Tensor operator<=(const Tensor& a, const Tensor& b) { return on_pair("aten.le.Tensor", a, b, DType::bool_); }
Tensor operator>(const Tensor& a, const Tensor& b) { return on_pair("aten.gt.Tensor", a, b, DType::bool_); }
Tensor operator>=(const Tensor& a, const Tensor& b) { return on_pair("aten.ge.Tensor", a, b, DType::bool_); }
Tensor equal(const Tensor& a, const Tensor& b) { return on_pair("aten.eq.Tensor", a, b, DType::bool_); }
Tensor unequal(const Tensor& a, const Tensor& b) { return on_pair("aten.ne.Tensor", a, b, DType::bool_); }

Tensor sum(const Tensor& x, const Dims& dims, Keep keep) { return reduce("aten.sum.dim_IntList", x, dims, keep, true); }
Tensor amax(const Tensor& x, const Dims& dims, Keep keep) { return reduce("aten.amax.default", x, dims, keep, false); }

Tensor centre_of(const Tensor& x, const Dims& dims) {
  if (x.dtype() != DType::float64) return cast(mean(cast(x, DType::float64), dims, Keep::dims), x.dtype());
  // There is no wider type, so a second sweep finds the error of the first.
  const Tensor rough = sum(x * ir::Expr::apply(ir::Fn::truediv, {1, x.count(dims)}), dims, Keep::dims);
  const Tensor error = mean(x - rough, dims, Keep::dims);
  return where(abs(error) < std::numeric_limits<double>::infinity(), rough + error, rough);
}

Tensor view(const Tensor& x, const Shape& sizes) {
  Type type = x.type();
  if (type.sizes == sizes) return x;
  type.strides = ir::is_contiguous(type) ? ir::contiguous_strides(sizes) : split_strides(type, sizes);
  type.sizes = sizes;
  return emit(x.emitter(), "aten.view.default", {x.arg(), sizes}, std::move(type));
}

Tensor strided(const Tensor& x, const Shape& sizes, const Shape& strides) {
  return emit(x.emitter(), "aten._reshape_alias.default", {x.arg(), sizes, strides},
              with_strides(x.type(), sizes, strides));
}

Tensor arranged(const Tensor& x, const Dims& dims) {
  Shape sizes;
  Shape strides;
  for (const int dim : dims) {
    sizes.push_back(dim < 0 ? 1 : x.size(dim));
    strides.push_back(dim < 0 ? 0 : x.type().strides[dim]);
  }
  return strided(x, sizes, strides);
}

Tensor as_strided(const Tensor& x, const Shape& sizes, const Shape& strides) {
  return emit(x.emitter(), "aten.as_strided.default", {x.arg(), sizes, strides, {}},
              with_strides(x.type(), sizes, strides));
}

Tensor by_channel(Tensor vector, int later_dimensions) {
  for (int dim = 1; dim <= later_dimensions; ++dim) {
    Type type = vector.type();
    type.sizes.emplace_back(1);
    type.strides.emplace_back(1);
    vector = emit(vector.emitter(), "aten.unsqueeze.default", {vector.arg(), dim}, std::move(type));
  }
  return vector;
}

Tensor unsqueeze(const Tensor& x, int dim) {
  Shape sizes = x.sizes();
  sizes.insert(sizes.begin() + dim, 1);
  return view(x, sizes);
}

Tensor expand(const Tensor& x, const Shape& sizes) {
  Type type = x.type();
  if (type.sizes == sizes) return x;
  type.strides.insert(type.strides.begin(), sizes.size() - type.sizes.size(), 0);
  type.sizes.insert(type.sizes.begin(), sizes.size() - type.sizes.size(), 1);
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    if (type.sizes[d] == 1 && sizes[d] != 1) type.strides[d] = 0;
  }
  type.sizes = sizes;
  return emit(x.emitter(), "aten.expand.default", {x.arg(), sizes, false}, std::move(type));
}

Tensor narrow(const Tensor& x, int dim, const ir::Expr& start, const ir::Expr& end) {
  Type type = x.type();
  type.offset = type.offset + start * type.strides[dim];
  type.sizes[dim] = end - start;
  return emit(x.emitter(), "aten.slice.Tensor", {x.arg(), dim, start, end, 1}, std::move(type));
}

}  // namespace fxfarm::passes
