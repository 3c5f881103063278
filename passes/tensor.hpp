// Arithmetic that emits ATen nodes, so that a rewrite reads like its formula.
#pragma once

#include <vector>

#include "ir/program.hpp"
#include "passes/rewriter.hpp"

namespace fxfarm::passes {

/// Gapless, with dimension 1 innermost and the others in order.
ir::Type channels_last(ir::DType dtype, ir::Shape sizes);

struct Emitter {
  Rewriter& rewriter;
  /// Gives the layout of each result. Without it, a result is laid out like its largest operand.
  ir::Type (*layout)(ir::DType, ir::Shape) = nullptr;
  /// Of the symbols, to judge layouts by.
  std::span<const std::int64_t> samples;
  std::span<const ir::Symbol> symbols;
};

using Dims = std::vector<int>;

/// A tensor of the graph, or a number, which takes the dtype of the tensor that it meets. Tensors that meet must have
/// one dtype.
class Tensor {
 public:
  Tensor(const Emitter& emitter, ir::ValueId id) : emitter_(&emitter), arg_(ir::Ref{id}) {}
  Tensor(const Emitter& emitter, const ir::Arg& value) : Tensor(emitter, value.value()) {}
  // NOLINTBEGIN(google-explicit-constructor)
  Tensor(std::int64_t number) : arg_(number) {}
  Tensor(double number) : arg_(number) {}
  Tensor(int number) : arg_(number) {}
  Tensor(const ir::Expr& number) : arg_(number) {}
  // NOLINTEND(google-explicit-constructor)

  bool is_number() const { return emitter_ == nullptr; }
  const ir::Arg& arg() const { return arg_; }
  const Emitter& emitter() const { return *emitter_; }
  /// Valid until the next node is emitted.
  const ir::Type& type() const { return emitter_->rewriter.type(arg_.value()); }
  ir::DType dtype() const { return type().dtype; }
  int rank() const { return type().rank(); }
  ir::Shape sizes() const { return type().sizes; }
  ir::Expr size(int dim) const { return type().sizes.at(static_cast<std::size_t>(dim)); }
  /// The number of elements that a reduction over `dims` combines.
  ir::Expr count(const Dims& dims) const;

 private:
  const Emitter* emitter_ = nullptr;
  ir::Arg arg_;
};

Tensor emit(const Emitter& emitter, const char* op, ir::ArgList args, ir::Type type);
Tensor full(const Emitter& emitter, const ir::Type& type, const ir::Arg& value);
Tensor arange(const Emitter& emitter, const ir::Expr& count);
Tensor arange(const Emitter& emitter, std::int64_t start, std::int64_t step, const ir::Expr& count, ir::DType dtype);

/// A pointwise op, whose operands may have any dtypes.
Tensor pointwise(const char* op, const std::vector<Tensor>& operands, ir::DType dtype);
/// `op` takes the one tensor and keeps its dtype.
Tensor unary(const char* op, const Tensor& x);
/// `op` takes two operands and keeps their dtype.
Tensor binary(const char* op, const Tensor& a, const Tensor& b);
Tensor cast(const Tensor& x, ir::DType dtype);
Tensor copy(const Tensor& x, const ir::Type& type);
Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b);

Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator-(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor operator/(const Tensor& a, const Tensor& b);
Tensor operator<(const Tensor& a, const Tensor& b);
Tensor operator<=(const Tensor& a, const Tensor& b);
Tensor operator>(const Tensor& a, const Tensor& b);
Tensor operator>=(const Tensor& a, const Tensor& b);
Tensor equal(const Tensor& a, const Tensor& b);
Tensor unequal(const Tensor& a, const Tensor& b);
inline Tensor operator&(const Tensor& a, const Tensor& b) { return binary("aten.bitwise_and.Tensor", a, b); }
inline Tensor operator|(const Tensor& a, const Tensor& b) { return binary("aten.bitwise_or.Tensor", a, b); }
inline Tensor operator-(const Tensor& x) { return unary("aten.neg.default", x); }
inline Tensor abs(const Tensor& x) { return unary("aten.abs.default", x); }
inline Tensor sqrt(const Tensor& x) { return unary("aten.sqrt.default", x); }
inline Tensor rsqrt(const Tensor& x) { return unary("aten.rsqrt.default", x); }
inline Tensor exp(const Tensor& x) { return unary("aten.exp.default", x); }
inline Tensor expm1(const Tensor& x) { return unary("aten.expm1.default", x); }
inline Tensor log(const Tensor& x) { return unary("aten.log.default", x); }
inline Tensor log1p(const Tensor& x) { return unary("aten.log1p.default", x); }
inline Tensor tanh(const Tensor& x) { return unary("aten.tanh.default", x); }
inline Tensor sigmoid(const Tensor& x) { return unary("aten.sigmoid.default", x); }
inline Tensor erf(const Tensor& x) { return unary("aten.erf.default", x); }
/// These keep a NaN and a zero's sign, as eager's clamp does.
inline Tensor at_least(const Tensor& x, const Tensor& bound) { return where(x < bound, bound, x); }
inline Tensor at_most(const Tensor& x, const Tensor& bound) { return where(x > bound, bound, x); }

enum class Keep : bool { no, dims };
/// With no `dims`, these give `x`.
Tensor sum(const Tensor& x, const Dims& dims, Keep keep);
Tensor amax(const Tensor& x, const Dims& dims, Keep keep);
inline Tensor mean(const Tensor& x, const Dims& dims, Keep keep) { return sum(x, dims, keep) / x.count(dims); }

/// The mean that a variance is taken around. It keeps `dims`, does not overflow, and is exact for equal elements, which
/// then have no deviation at all.
Tensor centre_of(const Tensor& x, const Dims& dims);

/// A view that adds or drops dimensions of size 1 or splits dimensions; of a contiguous tensor, any reshape.
Tensor view(const Tensor& x, const ir::Shape& sizes);
/// Any view that starts where `x` does, and stays among its elements.
Tensor strided(const Tensor& x, const ir::Shape& sizes, const ir::Shape& strides);
/// For each new dimension an old one, or -1 for one of size 1.
Tensor arranged(const Tensor& x, const Dims& dims);
/// A view that starts where `x` does, and may reach any element of its storage.
Tensor as_strided(const Tensor& x, const ir::Shape& sizes, const ir::Shape& strides);
/// Views a vector so that it broadcasts along as many dimensions after its own.
Tensor by_channel(Tensor vector, int later_dimensions);
Tensor unsqueeze(const Tensor& x, int dim);
Tensor expand(const Tensor& x, const ir::Shape& sizes);
Tensor narrow(const Tensor& x, int dim, const ir::Expr& start, const ir::Expr& end);

}  // namespace fxfarm::passes
