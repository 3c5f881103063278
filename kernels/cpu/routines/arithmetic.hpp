// The multiply-add of each multiplicand, with the extension that is made for it and without.
#pragma once

#include "ir/loops/product.hpp"
#include "kernels/cpu/routines/record.hpp"

namespace fxfarm::kernels::products {

struct Arithmetic {
  ir::Multiplicand multiplicand = ir::Multiplicand::floats;
  bool is_extended = false;

  DType sums() const;
  /// `sums` plus the products of two vectors of `sum_dtype`, whose lanes hold the bits of a multiplicand each. The
  /// bytes of a quad are signed in `x`, and unsigned in `y`.
  Value multiply_add(const Value& x, const Value& y, const Value& sums) const;
};

/// Emits `body` with the extension and without, and runs the one that suits the processor. It sees only its arguments.
void with_best_arithmetic(Builder& b, ir::Multiplicand multiplicand, const Value& words,
                          const std::function<void(const Value& words, Arithmetic)>& body);

}  // namespace fxfarm::kernels::products
