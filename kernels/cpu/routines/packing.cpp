#include "kernels/cpu/routines/packing.hpp"

#include <bit>

#include "kernels/codegen/lanes.hpp"
#include "kernels/cpu/routines/indexing.hpp"
#include "kernels/products/tiling.hpp"

namespace fxfarm::kernels::products {
namespace {

/// The processor does not foresee rows that lie pages apart.
constexpr int rows_ahead = 6;

Value place_of_lane(const Packing& job, const Value& lane, const Tiling& tiling) {
  const int width = tiling.panel_width();
  return job.destination + ((lane >> std::countr_zero<unsigned>(width)) * job.panel_pitch + (lane & (width - 1)));
}

/// `read` gets the place of a vector, and one to fetch for later.
void copy(Builder& b, const Packing& job, const Value& source,
          const std::function<Value(const Value& place, const Value& later, const Value& mask)>& read) {
  const Tiling tiling = tiling_for(b.target());
  b.loop(0, job.depth, 1, [&](const Value& k) {
    const Value row = source + b.load(job.offsets + k);
    const Value later_row = source + b.load(job.offsets + min(k + rows_ahead, job.depth - 1));
    const Value row_start = k * job.row_pitch;
    each_vector(b, job.lanes, [&](const Value& lane, const Value& mask) {
      b.store(place_of_lane(job, lane, tiling) + row_start, read(row + lane, later_row + lane, mask));
    });
  });
}

void transpose(Builder& b, const Packing& job, const Value& source) {
  const Tiling tiling = tiling_for(b.target());
  b.loop(0, job.lanes, tiling.lanes, [&](const Value& first) {
    Values starts;
    for (int lane = 0; lane < tiling.lanes; ++lane) {
      starts.push_back(source + b.load(job.offsets + min(first + lane, job.lanes - 1)));
    }
    const Value column = place_of_lane(job, first, tiling);
    each_vector(b, job.depth, [&](const Value& k, const Value& mask) {
      Values square;
      for (const Value& start : starts) square.push_back(load_wide(start + k, mask));
      Value row = column + k * job.row_pitch;
      for (const Value& vector : codegen::transpose(square)) {
        b.store(row, vector);
        row = row + job.row_pitch;
      }
    });
  });
}

}  // namespace

void CopyPanels::define(Builder& b, const Value& words) {
  const auto job = from_words<Packing>(b, words);
  const auto widen = [&](const Value& place, const Value& later, const Value& mask) {
    b.prefetch(later);
    return load_wide(place, mask);
  };
  const auto join = [&](const Value& place, const Value& later, const Value& mask) {
    const auto half = [&](const Value& at) { return reinterpret(widen(place + at, later + at, mask), DType::uint32); };
    const Value first = half(0);
    return reinterpret((first >> 16) | half(job.source.apart), sum_dtype);
  };
  b.when(
      job.source.is(split_pair), [&] { copy(b, job, job.source.as(DType::bfloat16), join); },
      [&] { job.source.visit(all_dtypes, [&](const Value& source) { copy(b, job, source, widen); }); });
}

void TransposePanels::define(Builder& b, const Value& words) {
  const auto job = from_words<Packing>(b, words);
  job.source.visit(all_dtypes, [&](const Value& source) { transpose(b, job, source); });
}

}  // namespace fxfarm::kernels::products
