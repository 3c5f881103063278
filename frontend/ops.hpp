// The ops that rules share, by the file in ops/ that defines them. Each does what its namesake in PyTorch does: it
// emits its nodes with eager's types, states their gradients, and follows autocast.
#pragma once

#include <optional>

#include "frontend/layout.hpp"
#include "frontend/tracing.hpp"

namespace fxfarm::frontend {

class Rules;
using MaybeDType = std::optional<DType>;

// activation.cpp
void add_activation_rules(Rules& rules);
Tensor relu(Tensor x);
Tensor log_sigmoid(Tensor x);
Tensor softmax(Tensor x, std::int64_t dim, MaybeDType dtype = {});
/// Gives zeros for a row of nothing but -inf.
Tensor safe_softmax(Tensor x, std::int64_t dim);
Tensor log_softmax(Tensor x, std::int64_t dim, MaybeDType dtype = {});

// arithmetic.cpp
void add_arithmetic_rules(Rules& rules);
/// The gradient rule of an operand that the result follows one to one.
Tensor unchanged(Tensor gradient);
/// The dtype that the tensors and numbers among `operands` promote to.
DType common_dtype(const ArgList& operands);
/// The default dtype in place of one that is not floating.
DType floating(DType dtype);
/// Emits an op that broadcasts all its tensors.
Tensor pointwise(std::string_view op, ArgList args, DType dtype);
/// "aten.NAME.Tensor" or "aten.NAME.Scalar".
std::string overload_for(std::string_view name, const Operand& operand);
Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
Tensor operator/(const Operand& a, const Operand& b);
Tensor operator-(Tensor x);
/// `x * factor`, or `x` itself if the factor is 1.
Tensor scaled(Tensor x, const Operand& factor);
Tensor pow(const Operand& base, const Operand& exponent);
Tensor xlogy(Tensor x, Tensor y);

// attention.cpp
void add_attention_rules(Rules& rules);

// conversion.cpp
void add_conversion_rules(Rules& rules);
Tensor to(Tensor x, DType dtype);
Tensor clone(Tensor x, Format format = Format::preserve_format);
Tensor contiguous(Tensor x, Format format = Format::contiguous_format);
/// `source`, broadcast and cast to the type of `like`.
Tensor copy(Tensor like, Tensor source);
Tensor fill(Tensor like, const Operand& value);
Tensor detach(Tensor x);

// convolution.cpp
void add_convolution_rules(Rules& rules);
/// A parameter of a windowed op, with one value repeated for each of `count` dimensions.
Ints for_each_dim(const Ints& values, int count);

// einsum.cpp
void add_einsum_rules(Rules& rules);

// embedding.cpp
void add_embedding_rules(Rules& rules);

// factories.cpp
void add_factory_rules(Rules& rules);
/// `args` followed by the arguments dtype, layout, device and pin_memory.
ArgList with_options(ArgList args, DType dtype);
Tensor empty(Shape sizes, DType dtype);
Tensor full(const Shape& sizes, const Operand& value, DType dtype);
Tensor zeros_like(Tensor x);
Tensor arange(Scalar end, MaybeDType dtype = {});
/// A 0-d tensor.
Tensor scalar_tensor(const Operand& value, DType dtype);
/// A tensor from numbers in nested lists.
Tensor literal(const Arg& data, MaybeDType dtype = {});

// indexing.cpp
void add_indexing_rules(Rules& rules);

// joining.cpp
void add_joining_rules(Rules& rules);
Tensor cat(const Tensors& parts, std::int64_t dim);
Tensor stack(Tensors parts, std::int64_t dim);
Tensor constant_pad(Tensor x, const Shape& padding, const Operand& value = 0);
Tensor flip(Tensor x, const Ints& dims);
Tensor repeat_interleave(Tensor x, const Expr& repeats, std::optional<std::int64_t> dim);
Tensor tril(Tensor x, const Expr& diagonal = 0);
Tensor triu(Tensor x, const Expr& diagonal = 0);

// logic.cpp
void add_logic_rules(Rules& rules);
Tensor eq(const Operand& a, const Operand& b);
Tensor ne(const Operand& a, const Operand& b);
Tensor lt(const Operand& a, const Operand& b);
Tensor le(const Operand& a, const Operand& b);
Tensor gt(const Operand& a, const Operand& b);
Tensor ge(const Operand& a, const Operand& b);
Tensor operator&(Tensor a, Tensor b);
Tensor operator|(Tensor a, Tensor b);
Tensor isnan(Tensor x);
Tensor isfinite(Tensor x);
Tensor where(Tensor condition, const Operand& a, const Operand& b);
Tensor masked_fill(Tensor x, Tensor mask, const Operand& value);
Tensor clamp(Tensor x, const Operand& lower, const Operand& upper);
Tensor clamp_min(Tensor x, const Operand& lower);

// losses.cpp
void add_loss_rules(Rules& rules);

// math.cpp
void add_math_rules(Rules& rules);
Tensor abs(Tensor x);
Tensor sign(Tensor x);
Tensor exp(Tensor x);
Tensor log(Tensor x);
Tensor sqrt(Tensor x);
Tensor rsqrt(Tensor x);
Tensor reciprocal(Tensor x);
Tensor sigmoid(Tensor x);
Tensor tanh(Tensor x);

// matrices.cpp
void add_matrix_rules(Rules& rules);

// modes.cpp
void add_mode_rules(Rules& rules);
/// What autocast makes of an operand of an op that it runs in low precision, or in float32. None stays None.
Tensor autocast_low(Tensor x);
Tensor autocast_float(Tensor x);

// normalization.cpp
void add_normalization_rules(Rules& rules);

// pooling.cpp
void add_pooling_rules(Rules& rules);

// products.cpp
void add_product_rules(Rules& rules);
Tensor bmm(Tensor a, Tensor b);
Tensor baddbmm(Tensor bias, Tensor a, Tensor b, const Scalar& beta = 1, const Scalar& alpha = 1);
Tensor matmul(Tensor a, Tensor b);
Tensor linear(Tensor x, Tensor weight, Tensor bias);

// random.cpp
void add_random_rules(Rules& rules);
Tensor dropout(Tensor x, double p, bool training);

// recurrent.cpp
void add_recurrent_rules(Rules& rules);

// reductions.cpp. No dimensions stand for all of them.
void add_reduction_rules(Rules& rules);
/// Sorted, and counted from the front.
Ints reduced_dims(Tensor x, const Ints& dims);
Type reduced_type(Tensor x, const Ints& dims, bool keepdim, DType dtype);
/// How many elements go into each result.
Expr reduced_count(Tensor x, const Ints& dims);
/// Makes a result of reducing `x`, or its gradient, broadcast against `x`.
Tensor unreduced(Tensor result, Tensor x, const Ints& dims);
Tensor sum(Tensor x, const Ints& dims = {}, bool keepdim = false, MaybeDType dtype = {});
Tensor mean(Tensor x, const Ints& dims = {}, bool keepdim = false, MaybeDType dtype = {});
/// Undoes a broadcast from `sizes`.
Tensor sum_to(Tensor x, const Shape& sizes);
Tensor cumsum(Tensor x, std::int64_t dim, MaybeDType dtype = {});

// scatter.cpp
void add_scatter_rules(Rules& rules);
Tensor gather(Tensor x, std::int64_t dim, Tensor index);
Tensor scatter(Tensor x, std::int64_t dim, Tensor index, const Operand& source);
Tensor scatter_add(Tensor x, std::int64_t dim, Tensor index, Tensor source);
Tensor index_select(Tensor x, std::int64_t dim, Tensor index);

// slicing.cpp
void add_slicing_rules(Rules& rules);
Tensor slice(Tensor x, std::int64_t dim, const std::optional<Expr>& start, const std::optional<Expr>& end,
             const Expr& step = 1);
Tensor select(Tensor x, std::int64_t dim, const Expr& index);
Tensors split(Tensor x, const Shape& lengths, std::int64_t dim);
Tensors chunk(Tensor x, std::int64_t count, std::int64_t dim);
Tensors unbind(Tensor x, std::int64_t dim);
Tensor diagonal(Tensor x, std::int64_t offset, std::int64_t dim1, std::int64_t dim2);

// statistics.cpp
void add_statistics_rules(Rules& rules);
Tensor vector_norm(Tensor x, double order, const Ints& dims, bool keepdim, MaybeDType dtype = {});

// views.cpp
void add_view_rules(Rules& rules);
Tensor alias(Tensor x);
Tensor view(Tensor x, Shape sizes);
Tensor reshape(Tensor x, Shape sizes);
Tensor flatten(Tensor x, std::int64_t first = 0, std::int64_t last = -1);
Tensor expand(Tensor x, Shape sizes);
Tensors broadcast_tensors(Tensors tensors);
Tensor permute(Tensor x, Ints dims);
Tensor transpose(Tensor x, std::int64_t a, std::int64_t b);
/// `x.t()`.
Tensor transposed(Tensor x);
Tensor squeeze(Tensor x, std::int64_t dim);
Tensor unsqueeze(Tensor x, std::int64_t dim);

}  // namespace fxfarm::frontend
