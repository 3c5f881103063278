// A few vectors times a matrix that is stored by its depth, as GPT-2's are. Its speed is that of the matrix's memory.
#include "kernels/cpu/routines/threads.hpp"
#include "kernels/cpu/routines/vectors.hpp"

namespace fxfarm::kernels::products {
namespace {

constexpr int most_rows = 3;
/// Narrower matrices are summed quicker in the registers of a tile.
constexpr int least_columns = 128;
/// The sums of so many columns stay in the first-level cache.
constexpr int most_columns = 1024;
/// Steps of depth that are read at once. They lie far apart, for the same reason as the lines of dot products.
constexpr int streams = 8;

/// Adds `count` steps of depth, `apart` from each other, to the sums of `block`. It fetches the steps behind them.
void add_steps(Builder& b, const Block& block, const Vectors& vectors, const Value& matrix, const Value& step,
               const Value& first, int count, const Value& apart) {
  const Value& columns = block.columns;
  Values starts;
  for (int k = 0; k < count; ++k) starts.push_back(matrix + (first + k * apart) * step);
  b.loop(0, block.rows, 1, [&](const Value& row) {
    Values weights;
    for (int k = 0; k < count; ++k) weights.push_back(b.load(vectors.at(row) + (first + k * apart)));
    const Value totals = block.sums + row * block.pitch;
    const auto add = [&](const Value& column, const Value& mask, const Values&) {
      Value sum = load_wide(starts[0] + column, mask) * weights[0];
      for (int k = 1; k < count; ++k) sum = fma(load_wide(starts[k] + column, mask), weights[k], sum);
      b.store(totals + column, b.load(totals + column, sum.lanes()) + sum);
      return Values{};
    };
    const int turn = ir::cache_line / ir::byte_size(matrix.dtype());
    const Value whole = columns & -turn;
    b.loop(0, whole, turn, [&](const Value& column) {
      for (const Value& start : starts) b.prefetch(start + (column + step), codegen::Cache::second_level);
      for (int lane = 0; lane < turn; lane += b.lanes(sum_dtype)) add(column + lane, {}, {});
    });
    fold_vectors(b, whole, columns - whole, {}, add);
  });
}

}  // namespace

Value WeightedRows::suits(Builder& b, const ProductJob& job) {
  const Part part = job.part(b, 0);
  const Value is_plain = ~job.packed & ~job.transposed & job.takes(ir::Multiplicand::floats) & ~part.groups.exist() &
                         eq(job.nibbles.group, 0);
  return is_plain & (part.lines.outer.size() <= most_rows) & part.lines.depth.is_consecutive() &
         job.shared.outer.is_consecutive() & (job.shared.outer.size() >= least_columns) & job.shared.depth.is_flat();
}

void WeightedRows::define(Builder& b, const Value& words) {
  const int lanes = b.lanes(sum_dtype);
  const auto sizes = from_words<ProductJob>(b, words);
  const Value batches = sizes.shared.batch.size(), all_columns = sizes.shared.outer.size();
  const Value depth = sizes.shared.depth.size();
  const Value threads = threads_for(batches * depth * ceil_div(all_columns, lanes) * cost_of_a_load, sizes.threads);
  const Value cuts = round_up(ceil_div(all_columns, most_columns), ceil_div(threads, batches));
  const Value width = round_up(ceil_div(all_columns, cuts), ir::cache_line);
  const Value items = ceil_div(all_columns, width);
  share_items(b, batches * items, threads, [&](const EachItem& each_item) {
    const auto job = from_words<ProductJob>(b, words);
    const Part part = job.part(b, 0);
    const Value rows = part.lines.outer.size();
    const Value sums = b.stack(sum_dtype, std::int64_t{most_rows} * most_columns);
    Vectors vectors(b, part.lines);
    each_item([&](const Value& item) {
      const Value batch = item / items, first = item % items * width;
      const Block block{batch, 0, rows, first, min(all_columns - first, width), sums, most_columns};
      const Value length = depth / streams, step = job.shared.depth.step();
      vectors.turn_to(batch);
      b.loop(0, rows * most_columns, lanes,
             [&](const Value& at) { b.store(sums + at, b.constant(0, sum_dtype, lanes)); });
      (job.shared.elements + (job.shared.batch.offset_at(batch) + first))
          .visit(single_dtypes, [&](const Value& matrix) {
            b.loop(0, length, 1,
                   [&](const Value& k) { add_steps(b, block, vectors, matrix, step, k, streams, length); });
            b.loop(length * streams, depth, 1,
                   [&](const Value& k) { add_steps(b, block, vectors, matrix, step, k, 1, 0); });
          });
      b.invoke(part.epilogue, to_words(b, block));
    });
  });
}

}  // namespace fxfarm::kernels::products
