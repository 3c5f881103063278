#include "kernels/cpu/routines/indexing.hpp"

namespace fxfarm::kernels::products {
namespace {

/// Counts with carries, since a convolution's runs are too short to pay for divisions.
void count_offsets(Builder& b, const Axis& axis, const Value& first, const Value& count, const Value& table) {
  const Value runs_before = first / axis.run();
  const Values start{0, first % axis.run(), runs_before % axis.extents[1], runs_before / axis.extents[1]};
  b.repeat(
      start, [&](const Values& at) { return at[0] < count; },
      [&](const Values& at) {
        const Value &done = at[0], &inner = at[1], &middle = at[2], &outer = at[3];
        const Value end = min(done + axis.run() - inner, count);
        const Value offset = outer * axis.strides[0] + middle * axis.strides[1] + inner * axis.step();
        b.loop(done, end, 1, {offset}, [&](const Value& i, const Values& current) {
          b.store(table + i, current[0]);
          return Values{current[0] + axis.step()};
        });
        const Value carry = eq(middle + 1, axis.extents[1]);
        return Values{end, 0, select(carry, 0, middle + 1), select(carry, outer + 1, outer)};
      });
}

}  // namespace

void each_vector(Builder& b, const Value& count, const std::function<void(const Value&, const Value&)>& body) {
  const int lanes = b.lanes(sum_dtype);
  if (b.can().free_masks) {  // they halve the code
    return b.loop(0, count, lanes, [&](const Value& at) { body(at, b.first_lanes(min(count - at, lanes), lanes)); });
  }
  const Value whole = count & -lanes;
  b.loop(0, whole, lanes, [&](const Value& at) { body(at, {}); });
  b.when(whole < count, [&] { body(whole, b.first_lanes(count - whole, lanes)); });
}

Values fold_vectors(Builder& b, const Value& first, const Value& count, const Values& carried,
                    const std::function<Values(const Value&, const Value&, const Values&)>& body) {
  const int lanes = b.lanes(sum_dtype);
  const Value rest = count & (lanes - 1);
  const Value whole = first + (count - rest);
  const Values folded =
      b.loop(first, whole, lanes, carried, [&](const Value& at, const Values& before) { return body(at, {}, before); });
  return b.unless_rare(rest > 0, folded, [&] { return body(whole, b.first_lanes(rest, lanes), folded); });
}

void copy_floats(Builder& b, const Value& from, const Value& to, const Value& count) {
  each_vector(b, count, [&](const Value& at, const Value& mask) {
    b.store(to + at, b.load(from + at, b.lanes(sum_dtype), mask), mask);
  });
}

Value Axis::offset_at(const Value& index) const {
  const Value runs = index / run();
  return runs / extents[1] * strides[0] + runs % extents[1] * strides[1] + index % run() * step();
}

void list_offsets(Builder& b, const Axis& axis, const Value& first, const Value& count, const Value& table) {
  b.call("list_offsets", {to_words(b, axis), first, count, table}, [&](const Values& given) {
    count_offsets(b, from_words<Axis>(b, given[0]), given[1], given[2], given[3]);
    return Values{};
  });
}

}  // namespace fxfarm::kernels::products
