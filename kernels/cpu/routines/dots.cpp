// Matrix times vector, for each of a few vectors. Its speed is that of the memory that holds the matrix.
#include "kernels/codegen/lanes.hpp"
#include "kernels/cpu/routines/product.hpp"
#include "kernels/products/tiling.hpp"

namespace fxfarm::kernels::products {
namespace {

/// As many independent sums as the FMA units have in flight.
constexpr int most_lines_at_once = 8;
/// A vector of the matrix takes about as long to arrive from memory as this many multiply-adds take.
constexpr int cost_of_a_load = 8;

/// Lane k of the result is the sum of all lanes of `sums[k]`.
Value totals_of(Values sums) {
  const int count = static_cast<int>(sums.size());
  for (Value& sum : sums) {
    while (sum.lanes() > count) {
      const int half = sum.lanes() / 2;
      sum = slice(sum, 0, half) + slice(sum, half, half);
    }
  }
  return codegen::fold_each(sums, [](const Value& x, const Value& y) { return x + y; });
}

/// The product of `vector` with each of `lines`. What lies `ahead` of them is fetched meanwhile.
Value dots(Builder& b, const Value& vector, const Values& lines, const Value& depth, const Value& ahead) {
  const int lanes = b.lanes(sum_dtype);
  const auto step = [&](const Value& k, const Value& mask, Values sums) {
    const Value factor = b.load(vector + k, lanes, mask);
    const Value later = k + ahead;
    for (std::size_t line = 0; line < lines.size(); ++line) {
      if (mask.is_none()) b.prefetch(lines[line] + later, codegen::Cache::second_level);
      sums[line] = fma(b.load(lines[line] + k, lanes, mask), factor, sums[line]);
    }
    return sums;
  };
  const Value whole = depth & -lanes;
  const Values zeros(lines.size(), b.constant(0, sum_dtype, lanes));
  const Values sums = b.loop(0, whole, lanes, zeros, [&](const Value& k, const Values& at) { return step(k, {}, at); });
  return totals_of(b.branch(
      whole < depth, [&] { return step(whole, b.first_lanes(depth - whole, lanes), sums); },
      [&] { return Values(sums); }));
}

void run_share(Builder& b, const ProductJob& job, const Value& batch, const Part& part, const Value& first,
               const Value& last) {
  const Tiling tiling = tiling_for(b.target());
  const int unit = tiling.line_unit();
  const int at_once = std::min(most_lines_at_once, tiling.lanes);
  const Value offsets = b.stack(DType::int64, unit);
  const Value sums = b.stack(sum_dtype, unit);
  const Value vectors = job.shared.elements + job.shared.batch.offset_at(batch);
  const Value matrix = part.lines.elements + part.lines.batch.offset_at(batch);
  b.loop(first, last, unit, [&](const Value& column) {
    const Value columns = min(last - column, unit);
    list_offsets(b, part.lines.outer, column, columns, offsets);
    const Value ahead = select(column + unit < last, part.lines.outer.step() * unit, 0);
    b.loop(0, job.shared.outer.size(), 1, [&](const Value& row) {
      const Value vector = vectors + job.shared.outer.offset_at(row);
      b.loop(0, columns, at_once, [&](const Value& line) {
        Values lines;
        for (int i = 0; i < at_once; ++i) lines.push_back(matrix + b.load(offsets + min(line + i, columns - 1)));
        b.store(sums + line, dots(b, vector, lines, job.shared.depth.run(), ahead));
      });
      b.invoke(part.epilogue, to_words(b, Block{batch, row, 1, column, columns, sums, unit}));
    });
  });
}

}  // namespace

void DotProducts::define(Builder& b, const Value& words) {
  const Tiling tiling = tiling_for(b.target());
  const auto sizes = from_words<ProductJob>(b, words);
  const Value units = sizes.units(b);
  const Value count = sizes.shared.batch.size() * units;
  const Value loads = count * tiling.line_unit() * ceil_div(sizes.shared.depth.run(), tiling.lanes);
  const Value threads = threads_for(loads * (sizes.shared.outer.size() + cost_of_a_load), sizes.threads);
  b.parallel_for(count, ceil_div(count, threads), [&](const Value& begin, const Value& end) {
    const auto job = from_words<ProductJob>(b, words);
    b.loop(begin / units, ceil_div(end, units), 1, [&](const Value& batch) {
      job.each_share(b, begin - batch * units, end - batch * units,
                     [&](const Part& part, const Value& first, const Value& last, const Value&) {
                       run_share(b, job, batch, part, first, last);
                     });
    });
  });
}

}  // namespace fxfarm::kernels::products
