// The innermost routine: lines times panels, in register tiles.
#pragma once

#include "kernels/cpu/routines/elements.hpp"

namespace fxfarm::kernels::products {

/// `runs` ranges of `length` bytes, `stride` apart. They need not exist.
struct Region {
  Value start;
  Value runs = 0;
  Value length = 0;
  Value stride = 0;

  /// The same, counted in elements.
  static Region of(const Elements& first, const Value& runs, const Value& length, const Value& stride) {
    return {first.start, runs, length * first.size, stride * first.size};
  }

  void fields(Record& record) {
    record.bytes(start);
    record.integers(runs, length, stride);
  }
};

/// sums[line, lane] = the sum over k of source[line_offsets[line] + depth_offsets[k]] * panels[k, lane].
/// It writes whole tiles, so `sums` needs room for `lines` and `lanes` rounded up to a tile and a vector.
struct Multiply {
  static constexpr const char* symbol = "fxfarm_multiply";
  static void define(Builder& b, const Value& words);

  Value source;
  Value line_offsets;
  Value lines;
  Value depth_offsets;
  Value depth;
  /// Each holds `panel_width` lanes for each k.
  Value panels;
  Value panel_pitch;
  Value lanes;
  Value sums;
  Value sums_pitch;
  /// Whether to add to what `sums` holds.
  Value accumulate;
  /// What the caller reads next. It is fetched evenly meanwhile, which hides the time that weights take from memory:
  /// 225 against 186 GFLOP/s at 128 rows on a Zen 5, and 161 against 66 at 16 rows.
  Region next;

  void fields(Record& record) {
    record.floats(source, panels, sums);
    record.tables(line_offsets, depth_offsets);
    record.integers(lines, depth, panel_pitch, lanes, sums_pitch);
    record.flags(accumulate);
    record.records(next);
  }
};

/// The same for at most one vector of lanes, and an even depth that is consecutive in `source`. Such a narrow tile
/// waits for its loads, so this one broadcasts two steps of depth at once: 193 against 153 GFLOP/s on a Zen 5.
struct MultiplyPairs : Multiply {
  static constexpr const char* symbol = "fxfarm_paired_multiply";
  static void define(Builder& b, const Value& words);
};

/// The same for int32 sums. Each word of the lines and panels holds two int16, so a step does twice the work.
struct MultiplyIntegers : Multiply {
  static constexpr const char* symbol = "fxfarm_integer_multiply";
  static void define(Builder& b, const Value& words);
};

/// The same for float sums of pairs of bfloat16.
struct MultiplyHalves : Multiply {
  static constexpr const char* symbol = "fxfarm_half_multiply";
  static void define(Builder& b, const Value& words);
};

/// The same for int32 sums of quads of int8. The depth is consecutive in `source`, and the panels are `make_unsigned`.
struct MultiplyQuads : Multiply {
  static constexpr const char* symbol = "fxfarm_quad_multiply";
  static void define(Builder& b, const Value& words);
};

/// Sums each `group` of steps in integers, and adds that times the line's scale to float sums.
struct MultiplyGroups {
  static constexpr const char* symbol = "fxfarm_group_multiply";
  static constexpr int scales_pitch = 80;
  static void define(Builder& b, const Value& words);

  Multiply job;
  Value group;
  /// A row for each line of whole tiles, with a scale for each group.
  Value scales;

  void fields(Record& record) {
    record.records(job);
    record.integers(group);
    record.floats(scales);
  }
};

/// Turns a panel into one for `MultiplyPairs`, in place: each row then holds two, lane by lane.
void interleave_rows(Builder& b, const Value& panel, const Value& depth);

/// Adds 128 to each int8 of the panels, since the instruction takes one unsigned factor. `MultiplyQuads` takes off what
/// that adds to the sums.
void make_unsigned(Builder& b, const Value& panels, const Value& panel_pitch, const Value& lanes, const Value& depth);

}  // namespace fxfarm::kernels::products
