#include "kernels/cpu/routines/vectors.hpp"

namespace fxfarm::kernels::products {

Vectors::Vectors(Builder& b, const Side& side)
    : b_(b),
      side_(side),
      pitch_(round_up(side.depth.run(), cache_line_floats) + cache_line_floats),
      memory_(b.scratch(0, sum_dtype, side.outer.size() * pitch_)),
      batch_(b.words({-1})) {}

void Vectors::turn_to(const Value& batch) {
  b_.when(ne(b_.load(batch_), batch), [&] {
    b_.store(batch_, batch);
    b_.loop(0, side_.outer.size(), 1, [&](const Value& row) {
      const Value offset = b_.words({side_.batch.offset_at(batch) + side_.outer.offset_at(row)});
      run(b_, WidenLines{side_.elements, {}, offset, 0, 1, 0, side_.depth.run(), at(row), pitch_});
    });
  });
}

}  // namespace fxfarm::kernels::products
