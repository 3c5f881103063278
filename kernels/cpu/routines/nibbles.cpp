// ATen cuts the lanes into blocks, and stores each as [depth, half its lanes] bytes. A byte holds two neighbouring
// lanes. Only in the whole blocks of x86's vector kernels does it hold lanes that are half a block apart.
#include "kernels/cpu/routines/nibbles.hpp"

#include "kernels/codegen/lanes.hpp"
#include "kernels/codegen/prims.hpp"
#include "kernels/cpu/routines/indexing.hpp"

namespace fxfarm::kernels::products {
namespace {

using codegen::pick;

/// The lanes of a block: the probe's second step of depth starts behind them.
Value block_lanes(Builder& b, const Value& probe) {
  const auto is_first_step = [&](const Values& at) {
    return (at[0] < ir::Nibbles::probe_lines / 2) & eq(b.load(probe + at[0]) & ir::Nibbles::probe_element(0, 1), 0);
  };
  return 2 * b.repeat({0}, is_first_step, [](const Values& at) { return Values{at[0] + 1}; })[0];
}

/// One vector of lanes. `load` gives the nibbles of a step of depth in the low bits of its lanes.
void unpack(Builder& b, const UnpackNibbles& job, const Value& lane, const Value& column,
            const std::function<Value(const Value& k)>& load) {
  const Tiling tiling = tiling_for(b.target());
  const Value size = job.matrix.group;
  const Value end = job.first_depth + job.depth;
  b.loop(job.first_depth / size, ceil_div(end, size), 1, [&](const Value& group) {
    const Elements row = job.matrix.table + 2 * (group * job.all_lanes + lane);
    const Value pairs = for_dtype(b, row.dtype, float_dtypes, [&](DType dtype) {
      return Values{codegen::cast(b.load(row.as(dtype), 2 * tiling.lanes), sum_dtype)};
    })[0];
    const Value scale = pick(pairs, tiling.lanes, [](int k) { return 2 * k; });
    const Value zero = pick(pairs, tiling.lanes, [](int k) { return 2 * k + 1; });
    b.loop(max(group * size, job.first_depth), min((group + 1) * size, end), 1, [&](const Value& k) {
      const Value steps = convert((load(k) & 15) - 8, sum_dtype);
      b.store(column + (k - job.first_depth) * tiling.panel_width(), fma(steps, scale, zero));
    });
  });
}

}  // namespace

void UnpackNibbles::define(Builder& b, const Value& words) {
  const auto job = from_words<UnpackNibbles>(b, words);
  const Tiling tiling = tiling_for(b.target());
  const int lanes = tiling.lanes, width = tiling.panel_width();
  const Value block = block_lanes(b, job.matrix.probe);
  const Value pairs_are_apart = eq(b.load(job.matrix.probe), 0);
  b.loop(0, job.lanes, lanes, [&](const Value& at) {
    const Value lane = job.first_lane + at;
    const Value place = lane % block;
    const Value pitch = min(job.all_lanes - (lane - place), block) / 2;
    const Value start = job.matrix.bytes + (lane - place) / 2 * job.all_depth;
    const Value column = job.panels + (at / width * job.panel_pitch + at % width);
    b.when(
        pairs_are_apart & eq(2 * pitch, block),
        [&] {
          const Value first = start + place % pitch;
          const Value shift = convert(place / pitch * 4, DType::int32);
          unpack(b, job, lane, column,
                 [&](const Value& k) { return convert(b.load(first + k * pitch, lanes), DType::int32) >> shift; });
        },
        [&] {
          const Value first = start + place / 2;
          unpack(b, job, lane, column, [&](const Value& k) {
            const Value twice = pick(b.load(first + k * pitch, lanes / 2), lanes, [](int each) { return each / 2; });
            return convert(twice, DType::int32) >> ((b.iota(DType::int32, lanes) & 1) << 2);
          });
        });
  });
}

}  // namespace fxfarm::kernels::products
