// Kernels that are no loop nests: products and attention. Every expression is of the kernel's scalars.
#pragma once

#include <optional>
#include <vector>

#include "ir/dtype.hpp"
#include "ir/expr.hpp"

namespace fxfarm::ir {

struct StridedRange {
  Expr extent;
  Expr stride;
  FXFARM_FIELDS(StridedRange, extent, stride);
};

/// One to `most_ranges` nested ranges, outermost first, that count as one index. A convolution is a product
/// whose rows are (image, y, x) and whose depth is (channel, dy, dx).
using ProductAxis = std::vector<StridedRange>;
inline constexpr int most_ranges = 3;

/// A stored byte stands for `(byte - zero) * scale`, rounded to `dtype`. Each table is a dense [outer, depth / group].
struct Quantisation {
  DType dtype = DType::float32;
  /// So many consecutive bytes share a scale and a zero. It divides the depth.
  Expr group;
  /// The buffers of the tables. Scales are of `dtype` or float32, and zeros of the bytes' dtype.
  std::int32_t scales = 0;
  std::optional<std::int32_t> zeros;
  FXFARM_FIELDS(Quantisation, dtype, group, scales, zeros);
};

/// Elements of four bits, as `_convert_weight_to_int4pack_for_cpu` packs them. Each stands for
/// `(nibble - 8) * scale + zero`. Their order depends on the processor that runs ATen, which need not be the target.
struct Nibbles {
  /// So many steps of depth share a scale and a zero. It divides the depth.
  Expr group;
  /// The buffer of a dense [depth / group, outer, scale and zero].
  std::int32_t table = 0;
  /// The buffer of what ATen makes of `probe_element`s, which shows that order.
  std::int32_t probe = 0;
  FXFARM_FIELDS(Nibbles, group, table, probe);

  static constexpr int probe_lines = 64;
  static constexpr int probe_depth = 2;
  static constexpr int probe_element(int line, int k) { return 8 * k + line % 2; }
};

/// Where the elements of one side of a product lie. No extent is zero. They are widened to the dtype of the sums as
/// they are read, for which a factor that is not packed must have a consecutive depth or a consecutive outer axis.
struct Factor {
  std::int32_t buffer = 0;
  Expr offset;
  ProductAxis batch;
  /// The rows of the left factor, or the columns of a right one.
  ProductAxis outer;
  ProductAxis depth;
  /// Only for a factor that is not packed, with one batch and a consecutive depth.
  std::optional<Quantisation> quantisation;
  /// Only for a right factor in the form `columns`, with one batch. Its strides then say nothing.
  std::optional<Nibbles> nibbles;
  FXFARM_FIELDS(Factor, buffer, offset, batch, outer, depth, quantisation, nibbles);
};

/// What the lanes of a vector run along.
FXFARM_ENUM(ProductForm,
            columns,          // the right factor is packed: its columns are consecutive, or its depth ends in stride 1
            rows,             // the same for the left factor
            depth,            // it is consecutive in all factors
            packed_columns);  // the right factor is [panel, depth, column] already, in the target's panel width

/// What 32 bits hold of a factor, and so how many steps of depth one multiply-add takes.
///
/// For all but `floats`, the last range of each depth has a whole number of these. It is consecutive, and all other
/// strides are multiples of that number. A factor of bfloat16 may have a consecutive outer axis instead.
FXFARM_ENUM(Multiplicand,
            floats,          // one element, widened to float32
            integer_pairs,   // two, widened to int16
            bfloat16_pairs,  // two, as they are stored; not in the form `depth`
            int8_quads);     // four, likewise

constexpr int elements_in(Multiplicand multiplicand) {
  if (multiplicand == Multiplicand::floats) return 1;
  return multiplicand == Multiplicand::int8_quads ? 4 : 2;
}

/// sum[batch, row, column] = the sum over depth of left[batch, row, depth] * right[batch, depth, column].
///
/// Nest k of the kernel is the epilogue of right factor k. Its loops are batch, row and column, its first instruction
/// stands for the sum, and it stores whatever is kept.
///
/// Sums are float32, or int32 if both factors are bytes. An int16 factor goes with a quantised one, and each group is
/// then summed in integers. The depth of integers is one range.
struct Product {
  ProductForm form = ProductForm::columns;
  Factor left;
  /// Several, whose depth axes are equal, only in the forms `rows` and `depth`.
  std::vector<Factor> rights;
  Multiplicand multiplicand = Multiplicand::floats;
  FXFARM_FIELDS(Product, form, left, rights, multiplicand);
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
