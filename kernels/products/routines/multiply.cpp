#include "kernels/products/routines/multiply.hpp"

#include "kernels/products/routines/indexing.hpp"
#include "kernels/products/tiling.hpp"

namespace fxfarm::kernels::products {
namespace {

/// Steps of depth between two bursts of prefetches. They are a loop: unrolled, LLVM hoists their loads and spills them.
constexpr int steps_a_turn = 32;
/// A longer burst would fill the queue of misses, and stall.
constexpr int most_prefetches_a_turn = 32;

/// A place in `Multiply::next`: the start of a run, the floats into it, and the cache lines that are left.
using Cursor = Values;
constexpr int cursor_values = 3;

class Tiles {
 public:
  /// A step takes `grain` of the depth: one, or a pair.
  Tiles(Builder& b, const Multiply& job, int grain)
      : b_(b),
        job_(job),
        tiling_(tiling_for(b.target())),
        grain_(grain),
        steps_(job.depth / grain),
        cache_lines_(job.next.runs * ceil_div(job.next.length, cache_line_floats)) {
    const Value tiles = ceil_div(job.lines, tiling_.tile_lines) * ceil_div(job.lanes, tiling_.panel_width());
    pace_ = min(ceil_div(cache_lines_, tiles * ceil_div(steps_, steps_a_turn)), most_prefetches_a_turn);
  }

  /// The last few lines get a tile of half the height.
  void emit() {
    const int height = tiling_.tile_lines;
    const Value tall = (job_.lines + height - height / 2 - 1) / height * height;
    const Cursor cursor = b_.loop(0, tall, height, {job_.next.start, 0, cache_lines_},
                                  [&](const Value& line, const Cursor& at) { return strip(line, height, at); });
    b_.when(tall < job_.lines, [&] { strip(tall, height / 2, cursor); });
  }

 private:
  /// A few lines times all panels. A last panel that has one vector only gets a tile of half the width.
  Cursor strip(const Value& first, int height, const Cursor& start) {
    Values lines;
    for (int line = 0; line < height; ++line) {
      lines.push_back(job_.source + b_.load(job_.line_offsets + min(first + line, job_.lines - 1)));
    }
    const Value sums = job_.sums + first * job_.sums_pitch;
    if (grain_ == 2) return tile(lines, 0, panel_vectors, sums, start);
    const Value wide = (job_.lanes + tiling_.lanes - 1) / tiling_.panel_width();
    const Cursor cursor = b_.loop(0, wide, 1, start, [&](const Value& panel, const Cursor& at) {
      return tile(lines, panel, panel_vectors, sums, at);
    });
    return b_.branch(
        wide * tiling_.panel_width() < job_.lanes, [&] { return tile(lines, wide, 1, sums, cursor); },
        [&] { return Cursor(cursor); });
  }

  Cursor tile(const Values& lines, const Value& panel, int vectors, const Value& strip_sums, const Cursor& cursor) {
    const Value packed = job_.panels + panel * job_.panel_pitch;
    Values state(lines.size() * vectors, b_.constant(0, DType::float32, tiling_.lanes));
    state.insert(state.end(), cursor.begin(), cursor.end());
    state = b_.loop(0, steps_, steps_a_turn, state, [&](const Value& first, const Values& carried) {
      const Cursor moved = prefetch({carried.end() - cursor_values, carried.end()});
      Values sums = b_.loop(
          first, min(first + steps_a_turn, steps_), 1, {carried.begin(), carried.end() - cursor_values},
          [&](const Value& k, const Values& before) {
            return step(lines, b_.load(job_.depth_offsets + k * grain_), packed + k * tiling_.panel_width(), before);
          });
      sums.insert(sums.end(), moved.begin(), moved.end());
      return sums;
    });
    Cursor moved(state.end() - cursor_values, state.end());
    state.resize(state.size() - cursor_values);
    store(grain_ == 2 ? add_pairs(state) : state, vectors / grain_, strip_sums + panel * tiling_.panel_width());
    return moved;
  }

  Values step(const Values& lines, const Value& offset, const Value& row, Values sums) {
    const int vectors = static_cast<int>(sums.size() / lines.size());
    Values factors;
    for (int v = 0; v < vectors; ++v) factors.push_back(b_.load(row + v * tiling_.lanes, tiling_.lanes));
    for (std::size_t line = 0; line < lines.size(); ++line) {
      const Value word =
          reinterpret(b_.load(lines[line] + offset, grain_), grain_ == 2 ? DType::float64 : DType::float32);
      const Value element = reinterpret(broadcast(word, tiling_.lanes / grain_), DType::float32);
      for (int v = 0; v < vectors; ++v) sums[line * vectors + v] = fma(element, factors[v], sums[line * vectors + v]);
    }
    return sums;
  }

  /// From two vectors that hold a pair of sums for each lane, to one.
  Values add_pairs(const Values& sums) const {
    std::array<std::vector<int>, 2> picks;
    for (int lane = 0; lane < tiling_.panel_width(); ++lane) picks[lane % 2].push_back(lane);
    Values totals;
    for (std::size_t i = 0; i < sums.size(); i += 2) {
      totals.push_back(permute(sums[i], sums[i + 1], picks[0]) + permute(sums[i], sums[i + 1], picks[1]));
    }
    return totals;
  }

  Cursor prefetch(const Cursor& cursor) {
    const Value count = min(cursor[2], pace_);
    const Values moved = b_.loop(0, count, 1, {cursor[0], cursor[1]}, [&](const Value&, const Values& at) {
      b_.prefetch(at[0] + at[1], codegen::Cache::second_level);
      const Value further = at[1] + cache_line_floats;
      const Value ended = further >= job_.next.length;
      return Values{select(ended, at[0] + job_.next.stride, at[0]), select(ended, 0, further)};
    });
    return {moved[0], moved[1], cursor[2] - count};
  }

  /// Earlier sums are added last, so that rounding errors grow with the block of depth and not with the whole.
  void store(const Values& sums, int vectors, const Value& corner) {
    const auto each_sum = [&](const std::function<Value(const Value& sum, const Value& place)>& total) {
      Value row = corner;
      for (std::size_t i = 0; i < sums.size(); i += vectors, row = row + job_.sums_pitch) {
        for (int v = 0; v < vectors; ++v)
          b_.store(row + v * tiling_.lanes, total(sums[i + v], row + v * tiling_.lanes));
      }
    };
    b_.when(
        job_.accumulate,
        [&] { each_sum([&](const Value& sum, const Value& place) { return sum + b_.load(place, tiling_.lanes); }); },
        [&] { each_sum([](const Value& sum, const Value&) { return sum; }); });
  }

  Builder& b_;
  const Multiply& job_;
  Tiling tiling_;
  int grain_;
  Value steps_;
  Value cache_lines_;
  /// The cache lines to fetch in a turn, so that the cursor reaches the end before the work does.
  Value pace_;
};

}  // namespace

void Multiply::define(Builder& b, const Value& words) {
  const auto job = from_words<Multiply>(b, words);
  Tiles(b, job, 1).emit();
}

void MultiplyPairs::define(Builder& b, const Value& words) {
  const auto job = from_words<Multiply>(b, words);
  Tiles(b, job, 2).emit();
}

void interleave_rows(Builder& b, const Value& panel, const Value& depth) {
  const Tiling tiling = tiling_for(b.target());
  const int width = tiling.panel_width();
  std::vector<int> picks;
  for (int lane = 0; lane < width; ++lane) picks.push_back(lane % 2 * tiling.lanes + lane / 2);
  b.loop(0, depth / 2, 1, [&](const Value& pair) {
    const Value even = b.load(panel + pair * 2 * width, tiling.lanes);
    const Value odd = b.load(panel + (pair * 2 + 1) * width, tiling.lanes);
    b.store(panel + pair * width, permute(even, odd, picks));
  });
}

}  // namespace fxfarm::kernels::products
