// Which of ATen's attention nodes get generated code.
#pragma once

#include "ir/loops/product.hpp"
#include "ir/target.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::kernels::products {

/// They have the arguments and results of `_scaled_dot_product_flash_attention_for_cpu`, and of its backward.
/// A forward pass without its second result takes queries one at a time, and keys and values of a half type too.
inline constexpr std::string_view attention_op = "fxfarm.attention";
inline constexpr std::string_view attention_backward_op = "fxfarm.attention_backward";

/// The `attention_op` that has the queries, keys, values and results of a flex attention, and does not scale.
ir::Node plain_attention(const ir::Node& flex);

/// Null if the routines can compute such a node of ATen's.
const char* obstacle_to_attention(const ir::Graph& graph, const ir::Node& node, const Sizes& sizes, ir::Target target);

/// Its buffers are values.
ir::Attention describe_attention(const ir::Node& node, std::span<const ir::Type> types);

}  // namespace fxfarm::kernels::products
