// Which of ATen's attention nodes get generated code.
#pragma once

#include "kernels/products/rewriter.hpp"

namespace fxfarm::kernels::products {

/// The arguments and results of `_scaled_dot_product_flash_attention_for_cpu`, or of its backward.
inline constexpr std::string_view attention_op = "fxfarm.attention";

bool replace_attention(ProductRewriter& rewriter, const ir::Node& node);

/// Its buffers are values.
ir::Attention describe_attention(const ir::ArgList& args, std::span<const ir::ValueId> results,
                                 std::span<const ir::Type> types);

}  // namespace fxfarm::kernels::products
