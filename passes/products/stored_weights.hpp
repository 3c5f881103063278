// Finds the narrow tensor behind an operand that the graph widens or dequantises, so that a product can read that.
#pragma once

#include "passes/products/selector.hpp"

namespace fxfarm::passes {

/// It has the operand's strides.
struct Stored {
  ir::ValueId value = 0;
  ir::Expr offset;
  /// Its tables are values.
  std::optional<ir::Quantisation> quantisation;
};

/// The input that the operand is an exact cast of, or else the operand.
Stored before_cast(const Selector& rewriter, ir::ValueId operand);

/// If the matrix `operand` is `(bytes - zeros) * scales`, with groups along its dimension `depth_dim`.
std::optional<Stored> before_dequantisation(Selector& rewriter, ir::ValueId operand, int depth_dim);

}  // namespace fxfarm::passes
