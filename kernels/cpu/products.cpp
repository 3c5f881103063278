#include "kernels/cpu/products.hpp"

#include <bit>
#include <numeric>

#include "ir/error.hpp"
#include "kernels/codegen/index.hpp"
#include "kernels/codegen/instrs.hpp"
#include "kernels/cpu/routines/attention.hpp"
#include "kernels/cpu/routines/product.hpp"
#include "kernels/cpu/score_function.hpp"
#include "kernels/products/epilogue.hpp"

namespace fxfarm::kernels::products {
namespace {

using codegen::emit_expr;

Axis axis_of(Builder& b, const ir::ProductAxis& ranges) {
  if (ranges.size() > Axis::levels)
    throw ir::Error(ir::ErrorKind::invalid, "an axis of a product is nested too deeply");
  Axis axis;
  for (std::size_t from = 0, to = Axis::levels - ranges.size(); from < ranges.size(); ++from, ++to) {
    axis.extents[to] = emit_expr(b, ranges[from].extent);
    axis.strides[to] = emit_expr(b, ranges[from].stride);
  }
  return axis;
}

Value start_of(Builder& b, const ir::Kernel& kernel, std::int32_t buffer) {
  return b.buffer(buffer, kernel.buffers.at(buffer).dtype);
}

/// The same memory, counted in multiplicands.
Side in_multiplicands(Builder& b, Side side, const Value& first, ir::Multiplicand multiplicand) {
  const int bits = std::countr_zero<unsigned>(ir::elements_in(multiplicand));
  const Value step = b.constant(side.depth.step());
  Value is_split = b.constant(false, DType::bool_);
  if (multiplicand == ir::Multiplicand::integer_pairs) {
    const DType bytes = first.dtype() == DType::int8 ? DType::int16 : DType::uint16;
    side.elements = reinterpret(first, is_byte(first.dtype()) ? bytes : DType::int32);
  } else {
    if (multiplicand == ir::Multiplicand::bfloat16_pairs) is_split = ne(step, 1);
    side.elements.dtype = select(is_split, b.constant(static_cast<int>(split_pair)), static_cast<int>(sum_dtype));
    side.elements.size = select(is_split, side.elements.size, b.constant(ir::byte_size(sum_dtype)));
    side.elements.apart = step;
  }
  const Value shift = select(is_split, b.constant(0), bits);
  for (Axis* axis : {&side.batch, &side.outer, &side.depth}) {
    for (Value& stride : axis->strides) stride = b.constant(stride) >> shift;
  }
  side.depth.extents.back() = b.constant(side.depth.run()) >> bits;
  side.depth.strides.back() = select(is_split, step * 2, 1);
  return side;
}

Side side_of(Builder& b, const ir::Kernel& kernel, const ir::Factor& factor) {
  const Value first = start_of(b, kernel, factor.buffer) + emit_expr(b, factor.offset);
  const Side side{first, axis_of(b, factor.batch), axis_of(b, factor.outer), axis_of(b, factor.depth)};
  const ir::Multiplicand multiplicand = kernel.product->multiplicand;
  return multiplicand == ir::Multiplicand::floats ? side : in_multiplicands(b, side, first, multiplicand);
}

Groups groups_of(Builder& b, const ir::Kernel& kernel, const ir::Factor& factor) {
  if (!factor.quantisation) return {};
  const auto& [dtype, group, scales, zeros] = *factor.quantisation;
  const Value size = b.constant(emit_expr(b, group));
  return {size / ir::elements_in(kernel.product->multiplicand), emit_expr(b, size_of(factor.depth)) / size,
          static_cast<int>(dtype), start_of(b, kernel, scales), zeros ? start_of(b, kernel, *zeros) : Value()};
}

/// Runs down the rows for each vector of columns, so that what depends on the column alone is computed once.
void emit_epilogue(Builder& b, const ir::Kernel& kernel, const ir::Nest& nest, const Block& block) {
  const int lanes = b.lanes(sum_dtype);
  const codegen::Dataflow flow(kernel.buffers, nest);
  codegen::Instrs wanted(nest.body.size());
  std::iota(wanted.begin(), wanted.end(), 0);
  Values buffers;
  for (const ir::KernelBuffer& buffer : kernel.buffers) buffers.push_back(b.buffer(std::ssize(buffers), buffer.dtype));
  codegen::Scope batch = codegen::Scope(b, flow, buffers).at(batch_loop, block.batch);
  batch.advance(wanted);
  each_vector(b, block.columns, [&](const Value& column, const Value& mask) {
    codegen::Scope columns = batch.across(column_loop, block.first_column + column, lanes, mask);
    columns.advance(wanted);
    b.loop(0, block.rows, 1, [&](const Value& row) {
      codegen::Scope element = columns.at(row_loop, block.first_row + row);
      element.give(0, b.load(reinterpret(block.sums, sums_of(nest)) + (row * block.pitch + column), lanes));
      element.advance(wanted);
    });
  });
}

Value threads_of(Builder& b, const ir::Kernel& kernel) { return kernel.parallel ? b.threads() : b.constant(1); }

}  // namespace

void emit_product(Builder& b, const ir::Kernel& kernel) {
  const ir::Product& product = kernel.product.value();
  const bool shares_left = product.form == ir::ProductForm::rows || product.form == ir::ProductForm::depth;
  if (product.rights.size() != kernel.nests.size() || (!shares_left && product.rights.size() != 1)) {
    throw ir::Error(ir::ErrorKind::invalid, "a product has the wrong number of factors");
  }
  const Side left = side_of(b, kernel, product.left);
  ProductJob job{.shared = left,
                 .multiplicand = static_cast<int>(product.multiplicand),
                 .packed = product.form == ir::ProductForm::packed_columns,
                 .transposed = shares_left,
                 .part_count = product.rights.size(),
                 .threads = threads_of(b, kernel)};
  Values parts;
  for (std::size_t i = 0; i < product.rights.size(); ++i) {
    const Side right = side_of(b, kernel, product.rights[i]);
    const Value epilogue =
        b.closure([&](const Value& words) { emit_epilogue(b, kernel, kernel.nests[i], from_words<Block>(b, words)); });
    if (!shares_left) job.shared = right;
    const std::optional<std::int32_t> beside = buffer_beside_sums(kernel.nests[i]);
    const Part part{shares_left ? right : left, groups_of(b, kernel, shares_left ? product.rights[i] : product.left),
                    epilogue, beside ? b.buffer(*beside, sum_dtype) : Value()};
    parts.push_back(b.address(to_words(b, part)));
  }
  job.parts = b.words(parts);
  if (const auto& nibbles = product.rights[0].nibbles) {
    job.nibbles = {job.shared.elements.start, emit_expr(b, nibbles->group), start_of(b, kernel, nibbles->table),
                   start_of(b, kernel, nibbles->probe)};
    job.shared.elements.size = 0;  // Nothing is fetched by its strides.
  }
  if (product.form == ir::ProductForm::depth) return run(b, DotProducts{job});
  run(b, BlockedProduct{job});
}

void emit_attention(Builder& b, const ir::Kernel& kernel) {
  const ir::Attention& attention = kernel.attention.value();
  AttentionJob job{.batches = emit_expr(b, attention.batch),
                   .key_heads = emit_expr(b, attention.key_heads),
                   .group = emit_expr(b, ir::floordiv(attention.heads, attention.key_heads)),
                   .queries = emit_expr(b, attention.queries),
                   .keys = emit_expr(b, attention.keys),
                   .features = emit_expr(b, attention.features),
                   .scale = reinterpret(b.constant(emit_expr(b, attention.scale), DType::float64), DType::int64),
                   .threads = threads_of(b, kernel),
                   .causal = attention.causal};
  const std::array by_role{&job.query,        &job.key,           &job.value,           &job.mask,
                           &job.result,       &job.log_sum,       &job.result_gradient, &job.query_gradient,
                           &job.key_gradient, &job.value_gradient};
  for (const ir::AttentionOperand& operand : attention.operands) {
    *by_role.at(static_cast<std::size_t>(operand.role)) = {
        start_of(b, kernel, operand.buffer) + emit_expr(b, operand.offset), emit_expr(b, operand.strides.at(0)),
        emit_expr(b, operand.strides.at(1)), emit_expr(b, operand.strides.at(2))};
  }
  job.masked = !job.mask.elements.is_none();
  if (!kernel.nests.empty()) return run(b, with_score_function(b, kernel, job));
  if (!job.result_gradient.elements.is_none()) return run(b, AttentionBackward{job});
  if (job.log_sum.elements.is_none()) return run(b, FewQueries{job, job.key.elements, job.value.elements});
  run(b, AttentionForward{job});
}

}  // namespace fxfarm::kernels::products
