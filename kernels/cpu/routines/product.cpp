#include "kernels/cpu/routines/product.hpp"

#include "kernels/products/tiling.hpp"

namespace fxfarm::kernels::products {

Part ProductJob::part(Builder& b, const Value& index) const {
  return from_words<Part>(b, b.pointer(b.load(parts + index), DType::int64));
}

Value ProductJob::units(Builder& b) const {
  return b.loop(0, part_count, 1, {0}, [&](const Value& index, const Values& total) {
    return Values{total[0] + ceil_div(part(b, index).lines.outer.size(), tiling_for(b.target()).line_unit())};
  })[0];
}

void ProductJob::each_share(
    Builder& b, const Value& begin, const Value& end,
    const std::function<void(const Part&, const Value&, const Value&, const Value&)>& body) const {
  const int unit = tiling_for(b.target()).line_unit();
  b.loop(0, part_count, 1, {0}, [&](const Value& index, const Values& units_before) {
    const Part current = part(b, index);
    const Value lines = current.lines.outer.size();
    const Value start = max(begin, units_before[0]);
    const Value first = (start - units_before[0]) * unit;
    const Value last = min((end - units_before[0]) * unit, lines);
    b.when(first < last, [&] { body(current, first, last, start); });
    return Values{units_before[0] + ceil_div(lines, unit)};
  });
}

}  // namespace fxfarm::kernels::products
