#include "kernels/cpu/routines/multiply.hpp"

#include <span>

#include "kernels/codegen/lanes.hpp"
#include "kernels/cpu/routines/arithmetic.hpp"
#include "kernels/cpu/routines/indexing.hpp"
#include "kernels/products/tiling.hpp"

namespace fxfarm::kernels::products {
namespace {

/// Steps of depth between two bursts of prefetches. They are a loop: unrolled, LLVM hoists their loads and spills them.
constexpr int steps_a_turn = 32;
/// A longer burst would fill the queue of misses, and stall.
constexpr int most_prefetches_a_turn = 32;
/// Tiles of the widest vectors outrun the processor's own fetching of panels from the second-level cache.
constexpr int steps_ahead = 6;
constexpr std::int64_t quad_of_128 = 0x80808080;

/// One vector of a panel's lanes: where it starts in the panels, and in a line of sums.
struct Column {
  Value packed;
  Value lane;
};
using Columns = std::vector<Column>;

/// A place in `Multiply::next`: the start of a run, the bytes into it, and the cache lines that are left.
using Cursor = Values;
constexpr int cursor_values = 3;

/// The most tiles of three vectors that leave an even number of vectors to the others.
Value count_wide_tiles(const Value& vectors) {
  const Value most = vectors / 3;
  return max(most - ((vectors - most) & 1), 0);
}

class Tiles {
 public:
  /// A step takes `grain` of the depth: one, or a pair.
  Tiles(Builder& b, const Multiply& job, int grain, Arithmetic arithmetic, const MultiplyGroups* groups = nullptr)
      : b_(b),
        job_(job),
        tiling_(tiling_for(b.target())),
        grain_(grain),
        arithmetic_(arithmetic),
        groups_(groups),
        steps_(job.depth / grain),
        turn_steps_(groups != nullptr ? groups->group : steps_a_turn),
        cache_lines_(job.next.runs * ceil_div(job.next.length, ir::cache_line)),
        vectors_(ceil_div(job.lanes, tiling_.lanes)),
        wide_tiles_(may_be_wide() ? count_wide_tiles(vectors_) : b.constant(0)),
        whole_panels_((vectors_ - wide_tiles_) / panel_vectors) {
    const Value tiles = ceil_div(job.lines, tiling_.tile_lines) * max(whole_panels_, 1);
    pace_ = min(ceil_div(cache_lines_, tiles * ceil_div(steps_, turn_steps_)), most_prefetches_a_turn);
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
  bool may_be_wide() const { return tiling_.has_wide_tiles && grain_ == 1; }

  /// A few lines times all panels. A last vector that no other tile takes gets one to itself.
  Cursor strip(const Value& first, int height, const Cursor& start) {
    Values lines;
    for (int line = 0; line < height; ++line) {
      lines.push_back(job_.source + b_.load(job_.line_offsets + min(first + line, job_.lines - 1)));
    }
    const Values starts = starting_sums(lines);
    const auto tile = [&](const Columns& columns, const Cursor& at) {
      return groups_ != nullptr ? tile_in_groups(lines, columns, first, at)
                                : whole_tile(lines, starts, columns, first, at);
    };
    if (grain_ == 2) return tile(columns_of(0, panel_vectors), start);
    const Value first_single = whole_panels_ * panel_vectors;
    Cursor cursor = b_.loop(0, wide_tiles_, 1, start, [&](const Value& panel, const Cursor& at) {
      Columns columns = columns_of(panel, panel_vectors);
      const Value single = first_single + panel;
      columns.push_back(column_of(single >> 1, single & 1));
      return tile(columns, at);
    });
    cursor = b_.loop(wide_tiles_, whole_panels_, 1, cursor,
                     [&](const Value& panel, const Cursor& at) { return tile(columns_of(panel, panel_vectors), at); });
    return b_.branch(
        first_single + wide_tiles_ < vectors_, [&] { return tile(columns_of(whole_panels_, 1), cursor); },
        [&] { return cursor; });
  }

  /// For each line, zero, or the negative of what `make_unsigned` adds to its sums.
  Values starting_sums(const Values& lines) {
    Values starts(lines.size(), b_.constant(0, arithmetic_.sums(), tiling_.lanes));
    if (arithmetic_.multiplicand != ir::Multiplicand::int8_quads) return starts;
    const Value added = reinterpret(b_.constant(quad_of_128, DType::uint32, tiling_.lanes), sum_dtype);
    starts = fold_vectors(
        b_, b_.load(job_.depth_offsets), job_.depth, starts, [&](const Value& k, const Value& mask, Values sums) {
          for (std::size_t line = 0; line < lines.size(); ++line)
            sums[line] = arithmetic_.multiply_add(load_wide(lines[line] + k, mask), added, sums[line]);
          return sums;
        });
    for (Value& start : starts) start = -codegen::totals_of({start});
    return starts;
  }

  Column column_of(const Value& panel, const Value& vector) const {
    const Value lane = vector * tiling_.lanes;
    return {panel * job_.panel_pitch + lane, panel * tiling_.panel_width() + lane};
  }

  Columns columns_of(const Value& panel, int vectors) const {
    Columns columns;
    for (int v = 0; v < vectors; ++v) columns.push_back(column_of(panel, v));
    return columns;
  }

  Cursor tile_in_groups(const Values& lines, const Columns& columns, const Value& first_line, Cursor cursor) {
    const Values zeros(lines.size() * columns.size(), b_.constant(0, arithmetic_.sums(), tiling_.lanes));
    cursor.push_back(groups_->scales + first_line * MultiplyGroups::scales_pitch);
    cursor = b_.loop(0, steps_, turn_steps_, cursor, [&](const Value& first, const Values& carried) {
      Values moved = prefetch(carried);
      const Values sums = turn(lines, columns, first, zeros);
      store(sums, columns, job_.sums + first_line * job_.sums_pitch, job_.accumulate | (first > 0), carried.back());
      moved.push_back(carried.back() + 1);
      return moved;
    });
    cursor.pop_back();
    return cursor;
  }

  Cursor whole_tile(const Values& lines, const Values& starts, const Columns& columns, const Value& first_line,
                    const Cursor& cursor) {
    Values state;
    for (const Value& start : starts) state.insert(state.end(), columns.size(), broadcast(start, tiling_.lanes));
    state.insert(state.end(), cursor.begin(), cursor.end());
    state = b_.loop(0, steps_, steps_a_turn, state, [&](const Value& first, const Values& carried) {
      const Cursor moved = prefetch({carried.end() - cursor_values, carried.end()});
      Values sums = turn(lines, columns, first, {carried.begin(), carried.end() - cursor_values});
      sums.insert(sums.end(), moved.begin(), moved.end());
      return sums;
    });
    Cursor moved(state.end() - cursor_values, state.end());
    state.resize(state.size() - cursor_values);
    store(grain_ == 2 ? add_pairs(state) : state, std::span(columns).first(columns.size() / grain_),
          reinterpret(job_.sums, arithmetic_.sums()) + first_line * job_.sums_pitch, job_.accumulate);
    return moved;
  }

  /// It counts in addresses, and reaches all columns from the first. Otherwise the lines would not all get a register.
  Values turn(const Values& lines, const Columns& columns, const Value& first, Values state) {
    const auto entry = [&](const Value& k) { return b_.address(job_.depth_offsets + k * grain_); };
    state.push_back(job_.panels + (columns[0].packed + first * tiling_.panel_width()));
    state = b_.loop(entry(first), entry(min(first + turn_steps_, steps_)), grain_ * ir::byte_size(DType::int64), state,
                    [&](const Value& at, const Values& before) {
                      const Value offset = b_.load(b_.pointer(at, DType::int64));
                      Values after = step(lines, offset, columns, before.back(), {before.begin(), before.end() - 1});
                      after.push_back(before.back() + tiling_.panel_width());
                      return after;
                    });
    state.pop_back();
    return state;
  }

  Values step(const Values& lines, const Value& offset, const Columns& columns, const Value& first_row, Values sums) {
    const int vectors = static_cast<int>(columns.size());
    Values factors;
    for (const Column& column : columns) {
      const Value row = first_row + (column.packed - columns[0].packed);
      factors.push_back(b_.load(row, tiling_.lanes));
      if (may_be_wide()) b_.prefetch(row + steps_ahead * tiling_.panel_width());
    }
    for (std::size_t line = 0; line < lines.size(); ++line) {
      const Value word = reinterpret(b_.load(lines[line] + offset, grain_), grain_ == 2 ? DType::float64 : sum_dtype);
      const Value element = reinterpret(broadcast(word, tiling_.lanes / grain_), sum_dtype);
      for (int v = 0; v < vectors; ++v)
        sums[line * vectors + v] = arithmetic_.multiply_add(element, factors[v], sums[line * vectors + v]);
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
      const Value further = at[1] + ir::cache_line;
      const Value ended = further >= job_.next.length;
      return Values{select(ended, at[0] + job_.next.stride, at[0]), select(ended, 0, further)};
    });
    return {moved[0], moved[1], cursor[2] - count};
  }

  /// Earlier sums are added last, so that rounding errors grow with the block of depth and not with the whole.
  void store(const Values& sums, std::span<const Column> columns, const Value& corner, const Value& accumulate,
             const Value& scales = {}) {
    const auto each_sum = [&](bool adds) {
      Value row = corner;
      auto sum = sums.begin();
      for (int line = 0; sum != sums.end(); ++line, row = row + job_.sums_pitch) {
        for (const Column& column : columns) {
          const Value place = row + column.lane;
          const Value before = adds ? b_.load(place, tiling_.lanes) : Value(0);
          if (scales.is_none()) {
            b_.store(place, adds ? *sum++ + before : *sum++);
          } else {
            b_.store(place,
                     fma(convert(*sum++, sum_dtype), b_.load(scales + line * MultiplyGroups::scales_pitch), before));
          }
        }
      }
    };
    b_.when(accumulate, [&] { each_sum(true); }, [&] { each_sum(false); });
  }

  Builder& b_;
  const Multiply& job_;
  Tiling tiling_;
  int grain_;
  Arithmetic arithmetic_;
  const MultiplyGroups* groups_;
  Value steps_;
  Value turn_steps_;
  Value cache_lines_;
  Value vectors_;
  /// The first of the whole panels are in wide tiles, whose third vectors lie behind all whole panels.
  Value wide_tiles_;
  Value whole_panels_;
  /// The cache lines to fetch in a turn, so that the cursor reaches the end before the work does.
  Value pace_;
};

void emit_tiles(Builder& b, const Value& words, ir::Multiplicand multiplicand) {
  with_best_arithmetic(b, multiplicand, words, [&](const Value& given, Arithmetic arithmetic) {
    Tiles(b, from_words<Multiply>(b, given), 1, arithmetic).emit();
  });
}

}  // namespace

void Multiply::define(Builder& b, const Value& words) {
  Tiles(b, from_words<Multiply>(b, words), 1, {ir::Multiplicand::floats}).emit();
}

void MultiplyPairs::define(Builder& b, const Value& words) {
  Tiles(b, from_words<Multiply>(b, words), 2, {ir::Multiplicand::floats}).emit();
}

void MultiplyIntegers::define(Builder& b, const Value& words) { emit_tiles(b, words, ir::Multiplicand::integer_pairs); }

void MultiplyHalves::define(Builder& b, const Value& words) { emit_tiles(b, words, ir::Multiplicand::bfloat16_pairs); }

void MultiplyQuads::define(Builder& b, const Value& words) { emit_tiles(b, words, ir::Multiplicand::int8_quads); }

void MultiplyGroups::define(Builder& b, const Value& words) {
  with_best_arithmetic(b, ir::Multiplicand::integer_pairs, words, [&](const Value& given, Arithmetic arithmetic) {
    const auto groups = from_words<MultiplyGroups>(b, given);
    Tiles(b, groups.job, 1, arithmetic, &groups).emit();
  });
}

void make_unsigned(Builder& b, const Value& panels, const Value& panel_pitch, const Value& lanes, const Value& depth) {
  const Tiling tiling = tiling_for(b.target());
  b.loop(0, ceil_div(lanes, tiling.panel_width()), 1, [&](const Value& panel) {
    const Value quads = reinterpret(panels + panel * panel_pitch, DType::uint32);
    b.loop(0, depth * tiling.panel_width(), tiling.lanes,
           [&](const Value& at) { b.store(quads + at, b.load(quads + at, tiling.lanes) ^ quad_of_128); });
  });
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
