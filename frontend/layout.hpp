// The shapes and strides that eager gives to results.
#pragma once

#include <optional>

#include "frontend/tensor.hpp"

namespace fxfarm::frontend {

FXFARM_ENUM(Format, preserve_format, contiguous_format, channels_last, channels_last_3d);

Arg format_arg(Format format);
/// `format` must not be `preserve_format`.
Type in_format(DType dtype, Shape sizes, Format format);
bool is_contiguous(Tensor x, Format format = Format::contiguous_format);
/// The format that the strides are most like.
Format suggested_format(Tensor x);
/// The type of `torch.empty_like`.
Type like(Tensor x, DType dtype, Format format = Format::preserve_format);

Shape broadcast(const Shape& a, const Shape& b);
/// The type of a pointwise op's result. Its dimensions lie in memory as the operands' do, the first operand deciding.
Type pointwise_type(DType dtype, const std::vector<const Type*>& operands);
/// The strides with which `x` can be viewed in another shape, if there are any.
std::optional<Shape> view_strides(Tensor x, const Shape& sizes);

}  // namespace fxfarm::frontend
