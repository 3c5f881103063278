#include "kernels/cpu/routines/threads.hpp"

#include "kernels/cpu/routines/indexing.hpp"

namespace fxfarm::kernels::products {
namespace {

/// About 4 microseconds of work, which is twice what it costs to wake a thread.
constexpr std::int64_t least_vector_products_a_thread = 1 << 15;
/// A look at a range moves a cache line between cores, so a thread does not look at all of them.
constexpr int most_ranges_visited = 4;
constexpr int counter_area = 2;
constexpr int counter_pitch = ir::cache_line / ir::byte_size(DType::int64);

}  // namespace

Value threads_for(const Value& vector_products, const Value& threads) {
  return clamp(vector_products / least_vector_products_a_thread, 1, threads);
}

Value cuts_for(Builder& b, const Value& count, const Value& threads) {
  const Values divisor = b.repeat(
      {count, threads}, [](const Values& pair) { return pair[1] > 0; },
      [](const Values& pair) { return Values{pair[1], pair[0] % pair[1]}; });
  return threads / divisor[0];
}

void share_items(Builder& b, const Value& count, const Value& threads,
                 const std::function<void(const EachItem&)>& body) {
  const Value ranges = min(threads, count);
  const Value counters = b.scratch(counter_area, DType::int64, ranges * counter_pitch);
  const auto start_of = [&](const Value& range) { return count * range / ranges; };
  b.loop(0, ranges, 1, [&](const Value& range) { b.store(counters + range * counter_pitch, start_of(range)); });
  b.parallel_for(ranges, 1, [&](const Value& begin, const Value& end) {
    body([&](const std::function<void(const Value&)>& work) {
      b.loop(begin, min(end - 1 + most_ranges_visited, begin + ranges), 1, [&](const Value& visit) {
        const Value range = visit % ranges;
        const Value counter = counters + range * counter_pitch;
        const Value last = start_of(range + 1);
        b.repeat(
            {b.add_atomically(counter, 1)}, [&](const Values& item) { return item[0] < last; },
            [&](const Values& item) {
              work(item[0]);
              return Values{b.add_atomically(counter, 1)};
            });
      });
    });
  });
}

}  // namespace fxfarm::kernels::products
