// Sums of products of two strided tensors, and the choice of how to compute one.
#pragma once

#include <optional>

#include "ir/loops/product.hpp"
#include "ir/target.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::kernels::products {

/// Up to so many rows, the memory that holds the other factor sets the speed.
inline constexpr int most_dot_rows = 6;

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
  /// A quantised operand is never packed.
  std::array<std::optional<ir::Quantisation>, 2> quantisations;
  ir::Multiplicand multiplicand = ir::Multiplicand::floats;
};

/// The factor that is read line by line, and not packed.
inline ir::Factor& lines_of(ir::Product& product) {
  const bool is_right = product.form == ir::ProductForm::rows || product.form == ir::ProductForm::depth;
  return is_right ? product.rights.at(0) : product.left;
}

inline bool is_consecutive(const ir::ProductAxis& axis) { return axis.size() == 1 && axis[0].stride == 1; }

struct Choice {
  std::optional<ir::Product> product;
  /// Why there is none.
  const char* reason = nullptr;
};

/// The quickest product whose sums, in the order batch, row, column, are the elements of `result` as they lie in
/// memory. Its factors' buffers number the operands. There is none where ATen may be quicker.
/// With `prepacked`, that operand is constant, so that packing it costs nothing.
Choice choose_product(const Contraction& contraction, const ir::Type& result, const Sizes& sizes, ir::Target target,
                      std::optional<int> prepacked);

}  // namespace fxfarm::kernels::products
