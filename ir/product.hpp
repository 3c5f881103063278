// Kernels that are no loop nests: float32 products and attention. Every expression is of the kernel's scalars.
#pragma once

#include <optional>
#include <vector>

#include "ir/expr.hpp"

namespace fxfarm::ir {

/// Where the elements of one side of a product lie: a stride for each extent of the axis of that name.
struct Factor {
  std::int32_t buffer = 0;
  Expr offset;
  Shape batch;
  /// Along the rows for the left factor, and along the columns for a right one.
  Shape outer;
  Shape depth;
  FXFARM_FIELDS(Factor, buffer, offset, batch, outer, depth);
};

struct ProductPart {
  Shape columns;
  Factor right;
  FXFARM_FIELDS(ProductPart, columns, right);
};

/// What the lanes of a vector run along. With `packed_columns`, the right factors are dense panels already.
FXFARM_ENUM(ProductForm, columns, rows, depth, packed_columns);

/// sum[batch, row, column] = the sum over depth of left[batch, row, depth] * right[batch, depth, column], for each
/// part. An axis is a list of extents, outermost first, that count as one index: a convolution is a product whose
/// rows are (image, y, x) and whose depth is (channel, dy, dx).
///
/// Nest k of the kernel is the epilogue of part k. Its loops are batch, row and column, its first instruction stands
/// for the sum, and it stores whatever is kept.
struct Product {
  ProductForm form = ProductForm::columns;
  Shape batch;
  Shape rows;
  Shape depth;
  Factor left;
  std::vector<ProductPart> parts;
  FXFARM_FIELDS(Product, form, batch, rows, depth, left, parts);
};

FXFARM_ENUM(AttentionRole, query, key, value, mask, result, log_sum, result_gradient, query_gradient, key_gradient,
            value_gradient);

struct AttentionOperand {
  AttentionRole role = AttentionRole::query;
  std::int32_t buffer = 0;
  Expr offset;
  /// Along batch, head, position and feature (for the mask, the key's position); zero where it is broadcast.
  Shape strides;
  FXFARM_FIELDS(AttentionOperand, role, buffer, offset, strides);
};

/// softmax(scale * query * key' + mask) * value for each head, or with a `result_gradient` its backward.
struct Attention {
  Expr batch;
  Expr heads;
  /// It divides `heads`: consecutive heads share keys and values.
  Expr key_heads;
  Expr queries;
  Expr keys;
  Expr features;
  /// A real.
  Expr scale;
  /// Query i sees the keys up to i.
  bool causal = false;
  std::vector<AttentionOperand> operands;
  FXFARM_FIELDS(Attention, batch, heads, key_heads, queries, keys, features, scale, causal, operands);
};

}  // namespace fxfarm::ir
