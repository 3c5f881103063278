// Sums of products of two strided tensors, and the choice of how to compute one.
#pragma once

#include <optional>

#include "ir/product.hpp"
#include "ir/target.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::kernels::products {

/// A dimension, and its stride in each of the two operands that has it.
struct Dimension {
  ir::Expr extent;
  std::array<std::optional<ir::Expr>, 2> strides;
};

struct Contraction {
  /// One for each dimension of the result.
  std::vector<Dimension> kept;
  std::vector<Dimension> summed;
  std::array<ir::Expr, 2> offsets;
};

/// The quickest product whose sums, in the order batch, row, column, are the elements of `result` as they lie in
/// memory. Its factors' buffers number the operands. There is none where ATen may be quicker.
/// With `prepacked`, that operand is constant, so that packing it costs nothing.
std::optional<ir::Product> choose_product(const Contraction& contraction, const ir::Type& result, const Sizes& sizes,
                                          ir::Target target, std::optional<int> prepacked);

/// Whether generated products and attention were measured against ATen's on such processors, and won.
inline bool is_tuned(ir::Target target) { return target == ir::Target::x86_64_v3 || target == ir::Target::x86_64_v4; }

}  // namespace fxfarm::kernels::products
