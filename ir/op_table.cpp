// The ops that need no code of their own, or that several stages know. Any other op is declared beside its rule.
#include "ir/ops.hpp"

namespace fxfarm::ir {
namespace {

constexpr OpInfo pointwise(std::string_view name, std::string_view signature, Prim prim) {
  return {name, signature, OpKind::pointwise, prim};
}

constexpr OpInfo reduction(std::string_view name, std::string_view signature, Reducer reducer) {
  return {name, signature, OpKind::reduction, std::nullopt, reducer};
}

constexpr OpKind view = OpKind::view;
constexpr OpKind fill = OpKind::fill;
constexpr OpKind heavy = OpKind::heavy;

constexpr const char* attention =
    "Tensor query, Tensor key, Tensor value, Scalar dropout_p, bool is_causal, Tensor? attn_mask, Scalar? scale";
constexpr const char* attention_backward =
    "Tensor grad, Tensor query, Tensor key, Tensor value, Tensor out, Tensor logsumexp, Scalar dropout_p, bool "
    "is_causal, Tensor? attn_mask, Scalar? scale";

constexpr OpInfo table[] = {
    // `alpha` scales the second operand, and `rounding_mode` picks another kind of division. `copy` takes its values
    // from its second argument.
    pointwise("aten._to_copy.default", "Tensor self, TensorOptions, bool non_blocking, any memory_format", Prim::cast),
    pointwise("aten.clone.default", "Tensor self, any memory_format", Prim::cast),
    pointwise("aten.copy.default", "Tensor self, Value src, bool non_blocking", Prim::cast),
    pointwise("aten.lift_fresh_copy.default", "Tensor self", Prim::cast),
    pointwise("aten.neg.default", "Tensor self", Prim::neg),
    pointwise("aten.abs.default", "Tensor self", Prim::abs),
    pointwise("aten.sign.default", "Tensor self", Prim::sign),
    pointwise("aten.sgn.default", "Tensor self", Prim::sign),
    pointwise("aten.floor.default", "Tensor self", Prim::floor),
    pointwise("aten.ceil.default", "Tensor self", Prim::ceil),
    pointwise("aten.trunc.default", "Tensor self", Prim::trunc),
    pointwise("aten.round.default", "Tensor self", Prim::round),
    pointwise("aten.sqrt.default", "Tensor self", Prim::sqrt),
    pointwise("aten.rsqrt.default", "Tensor self", Prim::rsqrt),
    pointwise("aten.exp.default", "Tensor self", Prim::exp),
    pointwise("aten.expm1.default", "Tensor self", Prim::expm1),
    pointwise("aten.log.default", "Tensor self", Prim::log),
    pointwise("aten.log1p.default", "Tensor self", Prim::log1p),
    pointwise("aten.tanh.default", "Tensor self", Prim::tanh),
    pointwise("aten.sigmoid.default", "Tensor self", Prim::sigmoid),
    pointwise("aten.erf.default", "Tensor self", Prim::erf),
    pointwise("aten.sin.default", "Tensor self", Prim::sin),
    pointwise("aten.cos.default", "Tensor self", Prim::cos),
    pointwise("aten.bitwise_not.default", "Tensor self", Prim::not_),
    pointwise("aten.add.Tensor", "Value self, Value other, Scalar alpha", Prim::add),
    pointwise("aten.add.Scalar", "Value self, Scalar other, Scalar alpha", Prim::add),
    pointwise("aten.sub.Tensor", "Value self, Value other, Scalar alpha", Prim::sub),
    pointwise("aten.sub.Scalar", "Value self, Scalar other, Scalar alpha", Prim::sub),
    pointwise("aten.mul.Tensor", "Value self, Value other", Prim::mul),
    pointwise("aten.mul.Scalar", "Value self, Scalar other", Prim::mul),
    pointwise("aten.div.Tensor", "Value self, Value other", Prim::div),
    pointwise("aten.div.Scalar", "Value self, Scalar other", Prim::div),
    pointwise("aten.remainder.Tensor", "Value self, Value other", Prim::remainder),
    pointwise("aten.remainder.Scalar", "Value self, Scalar other", Prim::remainder),
    pointwise("aten.fmod.Tensor", "Value self, Value other", Prim::fmod),
    pointwise("aten.fmod.Scalar", "Value self, Scalar other", Prim::fmod),
    pointwise("aten.eq.Tensor", "Value self, Value other", Prim::eq),
    pointwise("aten.eq.Scalar", "Value self, Scalar other", Prim::eq),
    pointwise("aten.ne.Tensor", "Value self, Value other", Prim::ne),
    pointwise("aten.ne.Scalar", "Value self, Scalar other", Prim::ne),
    pointwise("aten.lt.Tensor", "Value self, Value other", Prim::lt),
    pointwise("aten.lt.Scalar", "Value self, Scalar other", Prim::lt),
    pointwise("aten.le.Tensor", "Value self, Value other", Prim::le),
    pointwise("aten.le.Scalar", "Value self, Scalar other", Prim::le),
    pointwise("aten.gt.Tensor", "Value self, Value other", Prim::gt),
    pointwise("aten.gt.Scalar", "Value self, Scalar other", Prim::gt),
    pointwise("aten.ge.Tensor", "Value self, Value other", Prim::ge),
    pointwise("aten.ge.Scalar", "Value self, Scalar other", Prim::ge),
    pointwise("aten.div.Tensor_mode", "Value self, Value other, str? rounding_mode", Prim::div),
    pointwise("aten.div.Scalar_mode", "Value self, Scalar other, str? rounding_mode", Prim::div),
    pointwise("aten.floor_divide.default", "Value self, Value other", Prim::floor_div),
    pointwise("aten.minimum.default", "Value self, Value other", Prim::minimum),
    pointwise("aten.maximum.default", "Value self, Value other", Prim::maximum),
    pointwise("aten.bitwise_and.Tensor", "Value self, Value other", Prim::and_),
    pointwise("aten.bitwise_and.Scalar", "Value self, Scalar other", Prim::and_),
    pointwise("aten.bitwise_or.Tensor", "Value self, Value other", Prim::or_),
    pointwise("aten.bitwise_or.Scalar", "Value self, Scalar other", Prim::or_),
    pointwise("aten.bitwise_xor.Tensor", "Value self, Value other", Prim::xor_),
    pointwise("aten.bitwise_xor.Scalar", "Value self, Scalar other", Prim::xor_),
    pointwise("aten.bitwise_left_shift.Tensor", "Value self, Value other", Prim::shift_left),
    pointwise("aten.bitwise_left_shift.Tensor_Scalar", "Value self, Scalar other", Prim::shift_left),
    pointwise("aten.__lshift__.Tensor", "Value self, Value other", Prim::shift_left),
    pointwise("aten.__lshift__.Scalar", "Value self, Scalar other", Prim::shift_left),
    pointwise("aten.bitwise_right_shift.Tensor", "Value self, Value other", Prim::shift_right),
    pointwise("aten.bitwise_right_shift.Tensor_Scalar", "Value self, Scalar other", Prim::shift_right),
    pointwise("aten.__rshift__.Tensor", "Value self, Value other", Prim::shift_right),
    pointwise("aten.__rshift__.Scalar", "Value self, Scalar other", Prim::shift_right),
    pointwise("aten.where.self", "Value condition, Value self, Value other", Prim::select),

    // `any` and `all` first convert to bool. The other overloads of these are compound.
    reduction("aten.sum.dim_IntList", "Tensor self, int[]? dim, bool keepdim, any dtype", Reducer::sum),
    reduction("aten.prod.dim_int", "Tensor self, int dim, bool keepdim, any dtype", Reducer::prod),
    reduction("aten.prod.default", "Tensor self, any dtype", Reducer::prod),
    reduction("aten.amax.default", "Tensor self, int[] dim, bool keepdim", Reducer::max),
    reduction("aten.amin.default", "Tensor self, int[] dim, bool keepdim", Reducer::min),
    reduction("aten.any.dims", "Tensor self, int[]? dim, bool keepdim", Reducer::max),
    reduction("aten.all.dims", "Tensor self, int[]? dim, bool keepdim", Reducer::min),
    reduction("aten.argmax.default", "Tensor self, int? dim, bool keepdim", Reducer::argmax),
    reduction("aten.argmin.default", "Tensor self, int? dim, bool keepdim", Reducer::argmin),

    // Views.
    {"aten.alias.default", "Tensor self", view},
    {"aten.detach.default", "Tensor self", view},
    {"aten.view.default", "Tensor self, int[] size", view},
    {"aten._unsafe_view.default", "Tensor self, int[] size", view},
    {"aten._reshape_alias.default", "Tensor self, int[] size, int[] stride", view},
    {"aten.t.default", "Tensor self", view},
    {"aten.transpose.int", "Tensor self, int dim0, int dim1", view},
    {"aten.permute.default", "Tensor self, int[] dims", view},
    {"aten.expand.default", "Tensor self, int[] size, bool implicit", view},
    {"aten.squeeze.default", "Tensor self", view},
    {"aten.squeeze.dim", "Tensor self, int dim", view},
    {"aten.squeeze.dims", "Tensor self, int[] dim", view},
    {"aten.unsqueeze.default", "Tensor self, int dim", view},
    {"aten.slice.Tensor", "Tensor self, int dim, int? start, int? end, int step", view},
    {"aten.select.int", "Tensor self, int dim, int index", view},
    {"aten.split.Tensor", "Tensor self, int split_size, int dim", view},
    {"aten.split_with_sizes.default", "Tensor self, int[] split_sizes, int dim", view},
    {"aten.unbind.int", "Tensor self, int dim", view},
    {"aten.diagonal.default", "Tensor self, int offset, int dim1, int dim2", view},
    {"aten.unfold.default", "Tensor self, int dimension, int size, int step", view},
    {"aten.as_strided.default", "Tensor self, int[] size, int[] stride, int? storage_offset", view},

    // Fills.
    {"aten.full.default", "int[] size, Scalar value, TensorOptions", fill},
    {"aten.full_like.default", "Tensor self, Scalar value, TensorOptions, any memory_format", fill},
    {"aten.new_full.default", "Tensor self, int[] size, Scalar value, TensorOptions", fill},
    {"aten.zeros.default", "int[] size, TensorOptions", fill},
    {"aten.zeros_like.default", "Tensor self, TensorOptions, any memory_format", fill},
    {"aten.new_zeros.default", "Tensor self, int[] size, TensorOptions", fill},
    {"aten.ones.default", "int[] size, TensorOptions", fill},
    {"aten.ones_like.default", "Tensor self, TensorOptions, any memory_format", fill},
    {"aten.new_ones.default", "Tensor self, int[] size, TensorOptions", fill},
    {"aten.empty.memory_format", "int[] size, TensorOptions, any memory_format", fill},
    {"aten.empty_like.default", "Tensor self, TensorOptions, any memory_format", fill},
    {"aten.new_empty.default", "Tensor self, int[] size, TensorOptions", fill},
    {"aten.empty_strided.default", "int[] size, int[] stride, TensorOptions", fill},
    {"aten.new_empty_strided.default", "Tensor self, int[] size, int[] stride, TensorOptions", fill},
    {"aten.scalar_tensor.default", "Scalar value, TensorOptions", fill},
    {"aten.fill.Scalar", "Tensor self, Scalar value", fill},
    {"aten.arange.default", "Scalar end, TensorOptions", fill},
    {"aten.arange.start", "Scalar start, Scalar end, TensorOptions", fill},
    {"aten.arange.start_step", "Scalar start, Scalar end, Scalar step, TensorOptions", fill},

    // The fusion stage's own: see kernels/products/attention.hpp and kernels/lowering/write_ops.hpp.
    {"fxfarm.attention", attention},
    {"fxfarm.attention_backward", attention_backward},
    {"fxfarm.window", "Tensor self", view},
    pointwise("fxfarm.piece", "Tensor self", Prim::cast),

    // Heavy ops.
    {"aten.mm.default", "Tensor mat1, Tensor mat2", heavy},
    {"aten.addmm.default", "Tensor self, Tensor mat1, Tensor mat2, Scalar beta, Scalar alpha", heavy},
    {"aten.bmm.default", "Tensor mat1, Tensor mat2", heavy},
    {"aten.baddbmm.default", "Tensor self, Tensor mat1, Tensor mat2, Scalar beta, Scalar alpha", heavy},
    {"aten.convolution.default",
     "Tensor self, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation, bool transposed, int[] "
     "output_padding, int groups",
     heavy},
    {"aten.convolution_backward.default",
     "Tensor grad, Tensor self, Tensor weight, int[]? bias_sizes, int[] stride, int[] padding, int[] dilation, bool "
     "transposed, int[] output_padding, int groups, any output_mask",
     heavy},
    {"aten._scaled_dot_product_flash_attention_for_cpu.default", attention, heavy},
    {"aten._scaled_dot_product_flash_attention_for_cpu_backward.default", attention_backward, heavy},

    {"aten.mv.default", "Tensor mat1, Tensor mat2"},
    {"aten.addmv.default", "Tensor self, Tensor mat1, Tensor mat2, Scalar beta, Scalar alpha"},

    // Scatters, which may run in place.
    {"aten.diagonal_scatter.default", "Tensor self, Tensor src, int offset, int dim1, int dim2"},
    {"aten.index_add.default", "Tensor self, int dim, Tensor index, Tensor source, Scalar alpha"},
    {"aten.index_copy.default", "Tensor self, int dim, Tensor index, Tensor source"},
    {"aten.index_put.default", "Tensor self, Tensor[] indices, Value values, bool accumulate"},
    {"aten.scatter.src", "Tensor self, int dim, Tensor index, Tensor src"},
    {"aten.scatter.value", "Tensor self, int dim, Tensor index, Scalar value"},
    {"aten.scatter_add.default", "Tensor self, int dim, Tensor index, Tensor src"},
};

}  // namespace

std::span<const OpInfo> common_ops() { return table; }

}  // namespace fxfarm::ir
