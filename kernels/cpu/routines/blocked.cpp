// The loops of a blocked product. Each thread packs for itself, so threads never wait for each other.
#include "kernels/cpu/routines/blocking.hpp"
#include "kernels/cpu/routines/multiply.hpp"
#include "kernels/cpu/routines/packing.hpp"
#include "kernels/cpu/routines/threads.hpp"
#include "kernels/products/tiling.hpp"

namespace fxfarm::kernels::products {
namespace {

/// [first, first + count)
struct Span {
  Value first;
  Value count;

  Value end() const { return first + count; }
  /// The piece of at most `size` that starts `at`.
  Span piece(const Value& at, const Value& size) const { return {at, min(end() - at, size)}; }
  Span piece_number(const Value& number, const Value& size) const { return piece(first + number * size, size); }
};

/// Cut number `index` of `cuts` through `count` things of `size` each, of which the last ends at `limit`.
Span cut_of(const Value& index, const Value& cuts, const Value& count, int size, const Value& limit) {
  const Value first = index * count / cuts * size;
  return {first, min((index + 1) * count / cuts * size, limit) - first};
}

static_assert(most_block_depth / (least_integer_group / 2) + cache_line_floats <= MultiplyGroups::scales_pitch);

Region choose(const Value& condition, const Region& then, const Region& otherwise) {
  return {select(condition, then.start, otherwise.start), select(condition, then.runs, otherwise.runs),
          select(condition, then.length, otherwise.length), select(condition, then.stride, otherwise.stride)};
}

/// Some of a task's `lanes` times some units of lines, in one batch.
class Item {
 public:
  Item(Builder& b, const ProductJob& job, const Blocking& blocking, const Value& batch, const Span& lanes)
      : b_(b),
        job_(job),
        tiling_(tiling_for(b.target())),
        batch_(batch),
        lanes_(lanes),
        depth_{b.constant(0), job.shared.depth.size()},
        blocking_(blocking),
        shared_(job.shared.elements + job.shared.batch.offset_at(batch)),
        keeps_sums_(blocking_.depth < depth_.count),
        // The extra vector keeps rows out of each other's cache sets, and takes what packing writes past the depth.
        sums_pitch_(blocking_.lanes + tiling_.lanes),
        panel_pitch_(select(job.packed, depth_.count, blocking_.depth + tiling_.lanes) * tiling_.panel_width()),
        offsets_(b.stack(DType::int64, most_block_depth)),
        depth_offsets_(b.stack(DType::int64, most_block_depth)),
        line_offsets_(b.stack(DType::int64, most_block_lines)) {
    block_floats_ = select(job.packed, 0, blocking_.lanes / tiling_.panel_width() * panel_pitch_);
    const Value panel_floats =
        block_floats_ * select(blocking_.keeps_panels, ceil_div(depth_.count, blocking_.depth), 1);
    const Value sum_floats = select(keeps_sums_, blocking_.units * tiling_.line_unit(), blocking_.lines) * sums_pitch_;
    panels_ =
        b.scratch(0, sum_dtype, panel_floats + sum_floats + blocking_.lines * max(widened_pitch(), blocking_.lanes));
    sums_ = panels_ + panel_floats;
    spare_ = sums_ + sum_floats;
  }

  /// `kept` holds the batch and the first lane of the panels that this thread has.
  void emit(const Span& lanes, const Span& units, const Value& kept) {
    const Value is_kept = blocking_.keeps_panels & eq(b_.load(kept), batch_) & eq(b_.load(kept + 1), lanes.first);
    b_.store(kept, batch_);
    b_.store(kept + 1, lanes.first);
    each_piece(depth_, blocking_.depth, [&](const Span& depth) {
      const Value panels = panels_ + select(blocking_.keeps_panels, depth.first / blocking_.depth * block_floats_, 0);
      b_.when(~job_.packed & ~is_kept, [&] {
        const UnpackNibbles unpack{job_.nibbles, job_.shared.outer.size(),
                                   depth_.count, lanes.first,
                                   lanes.count,  depth.first,
                                   depth.count,  panels,
                                   panel_pitch_};
        b_.when(job_.nibbles.group > 0, [&] { run(b_, unpack); }, [&] { pack(lanes, depth, panels); });
        b_.when(blocking_.paired, [&] { interleave_rows(b_, panels, depth.count); });
        b_.when(job_.takes(ir::Multiplicand::int8_quads),
                [&] { make_unsigned(b_, panels, panel_pitch_, lanes.count, depth.count); });
      });
      multiply_block(lanes, units, depth, panels);
    });
  }

 private:
  /// The extra cache line keeps lines out of each other's sets.
  Value widened_pitch() const { return blocking_.depth + cache_line_floats; }

  void each_piece(const Span& whole, const Value& size, const std::function<void(const Span&)>& body) {
    b_.loop(whole.first, whole.end(), size, [&](const Value& at) { body(whole.piece(at, size)); });
  }

  /// A packed block, and the one that comes after it.
  struct Packed {
    Span lanes;
    Span depth;
    Value panels;
    Region next;
    Value next_runs_a_unit;
  };

  void multiply_block(const Span& lanes, const Span& units, const Span& depth, const Value& panels) {
    list_offsets(b_, job_.part(b_, 0).lines.depth, depth.first, depth.count, depth_offsets_);
    const Region next = block_after(lanes, depth);
    const Packed block{lanes, depth, select(job_.packed, packed_at(lanes, depth).as(sum_dtype), panels), next,
                       ceil_div(next.runs, units.count)};
    const auto multiply_share = [&](const Part& part, const Value& first, const Value& last, const Value& unit) {
      const Elements source = part.lines.elements + part.lines.batch.offset_at(batch_);
      each_piece({first, last - first}, blocking_.lines, [&](const Span& lines) {
        const Value lines_before = (unit - units.first) * tiling_.line_unit() + lines.first - first;
        const Region later_lines = lines_after(part.lines, source, {first, last - first}, lines, depth);
        const Region factors =
            choose(blocking_.lines_are_few, share_of_next(block, lines_before, lines.count), later_lines);
        multiply_lines(block, part, source, lines, sums_ + select(keeps_sums_, lines_before, 0) * sums_pitch_,
                       choose(blocking_.sums_are_largest, destination_of(part, lines, lanes), factors));
      });
    };
    job_.each_share(b_, units.first, units.end(), multiply_share);
  }

  void multiply_lines(const Packed& block, const Part& part, const Elements& source, const Span& lines,
                      const Value& sums, const Region& next) {
    Multiply call{.line_offsets = line_offsets_,
                  .lines = lines.count,
                  .depth_offsets = depth_offsets_,
                  .depth = block.depth.count,
                  .panels = block.panels,
                  .panel_pitch = panel_pitch_,
                  .lanes = block.lanes.count,
                  .sums = sums,
                  .sums_pitch = sums_pitch_,
                  .accumulate = block.depth.first > 0,
                  .next = next};
    locate_lines(call, part, source, lines, block.depth);
    using enum ir::Multiplicand;
    b_.when(job_.takes(floats),
            [&] { b_.when(blocking_.paired, [&] { run(b_, MultiplyPairs{call}); }, [&] { run(b_, call); }); });
    b_.when(job_.takes(integer_pairs), [&] {
      b_.when(
          part.groups.exist(), [&] { multiply_groups(call, part.groups, lines, block.depth); },
          [&] { run(b_, MultiplyIntegers{call}); });
    });
    b_.when(job_.takes(bfloat16_pairs), [&] { run(b_, MultiplyHalves{call}); });
    b_.when(job_.takes(int8_quads), [&] { run(b_, MultiplyQuads{call}); });
    b_.when(eq(block.depth.end(), depth_.count), [&] { finish(part, lines, block.lanes, sums); });
  }

  void multiply_groups(const Multiply& call, const Groups& groups, const Span& lines, const Span& depth) {
    const Value scales = b_.stack(sum_dtype, std::int64_t{most_block_lines} * MultiplyGroups::scales_pitch);
    list_offsets(b_, Axis::flat(lines.end(), groups.per_line), lines.first, lines.count, offsets_);
    run(b_, WidenLines{groups.scales,
                       {},
                       offsets_,
                       0,
                       lines.count,
                       depth.first / groups.size,
                       depth.count / groups.size,
                       scales,
                       MultiplyGroups::scales_pitch});
    run(b_, MultiplyGroups{call, groups.size, scales});
  }

  Region share_of_next(const Packed& block, const Value& lines_before, const Value& lines) const {
    const Value runs_before = lines_before / tiling_.line_unit() * block.next_runs_a_unit;
    const Value runs = ceil_div(lines, tiling_.line_unit()) * block.next_runs_a_unit;
    return {block.next.start + runs_before * block.next.stride, clamp(block.next.runs - runs_before, 0, runs),
            block.next.length, block.next.stride};
  }

  /// What the epilogue of these lines and lanes will touch.
  Region destination_of(const Part& part, const Span& lines, const Span& lanes) const {
    const auto block = [&](const Span& rows, const Value& all_rows, const Span& columns, const Value& all_columns) {
      return Region::of(part.destination + ((batch_ * all_rows + rows.first) * all_columns + columns.first),
                        select(eq(b_.address(part.destination), 0), 0, rows.count), columns.count, all_columns);
    };
    const Value all_lines = part.lines.outer.size(), all_lanes = job_.shared.outer.size();
    return choose(job_.transposed, block(lanes, all_lanes, lines, all_lines),
                  block(lines, all_lines, lanes, all_lanes));
  }

  Elements packed_at(const Span& lanes, const Span& depth) const {
    return shared_ + (lanes.first * depth_.count + depth.first * tiling_.panel_width());
  }

  void pack(const Span& lanes, const Span& depth, const Value& panels) {
    const Side& side = job_.shared;
    const int width = tiling_.panel_width();
    b_.when(
        side.outer.is_consecutive(),
        [&] {
          list_offsets(b_, side.depth, depth.first, depth.count, offsets_);
          run(b_, CopyPanels{{shared_ + lanes.first, offsets_, depth.count, lanes.count, panels, width, panel_pitch_}});
        },
        [&] {
          list_offsets(b_, side.outer, lanes.first, lanes.count, offsets_);
          b_.repeat(
              {depth.first}, [&](const Values& k) { return k[0] < depth.end(); },
              [&](const Values& k) {
                const Span range = depth.piece(k[0], side.depth.run() - k[0] % side.depth.run());
                run(b_, TransposePanels{{shared_ + side.depth.offset_at(k[0]), offsets_, range.count, lanes.count,
                                         panels + (k[0] - depth.first) * width, width, panel_pitch_}});
                return Values{range.end()};
              });
        });
  }

  /// Gives `call` its lines: where they lie, or a copy if they are narrow or if that is quicker.
  void locate_lines(Multiply& call, const Part& part, const Elements& source, const Span& lines, const Span& depth) {
    const auto copied = [&] {
      run(b_, CopyPanels{{source + lines.first, depth_offsets_, call.depth, lines.count, spare_, blocking_.lines,
                          tiling_.panel_width()}});
      list_offsets(b_, Axis::flat(lines.count, 1), 0, lines.count, line_offsets_);
      list_offsets(b_, Axis::flat(call.depth, blocking_.lines), 0, call.depth, offsets_);
      return Values{spare_, offsets_};
    };
    const auto widened = [&] {
      run(b_, WidenLines{source, part.groups, line_offsets_, lines.first, lines.count, depth.first, depth.count, spare_,
                         widened_pitch()});
      list_offsets(b_, Axis::flat(lines.count, widened_pitch()), 0, lines.count, line_offsets_);
      return Values{spare_ - depth.first, depth_offsets_};
    };
    const Value is_narrow = ~source.is(sum_dtype);
    const Values place =
        b_.branch(blocking_.copy_lines | (is_narrow & ~part.lines.depth.is_consecutive()), copied, [&] {
          list_offsets(b_, part.lines.outer, lines.first, lines.count, line_offsets_);
          return b_.branch(is_narrow, widened, [&] { return Values{source.as(sum_dtype), depth_offsets_}; });
        });
    call.source = place[0];
    call.depth_offsets = place[1];
  }

  void finish(const Part& part, const Span& lines, const Span& lanes, const Value& sums) {
    b_.when(
        job_.transposed,
        [&] {
          list_offsets(b_, Axis::flat(lines.count, sums_pitch_), 0, lines.count, line_offsets_);
          run(b_, TransposePanels{
                      {sums, line_offsets_, lanes.count, lines.count, spare_, blocking_.lines, tiling_.panel_width()}});
          const Block block{batch_, lanes.first, lanes.count, lines.first, lines.count, spare_, blocking_.lines};
          b_.invoke(part.epilogue, to_words(b_, block));
        },
        [&] {
          const Block block{batch_, lines.first, lines.count, lanes.first, lanes.count, sums, sums_pitch_};
          b_.invoke(part.epilogue, to_words(b_, block));
        });
  }

  /// The memory of a block of a side, near enough for prefetching. It is empty for the windows of a convolution,
  /// whose elements are used several times over.
  static Region region_of(const Side& side, const Elements& elements, const Span& outer, const Span& depth) {
    const Elements start = elements + (side.outer.offset_at(outer.first) + side.depth.offset_at(depth.first));
    const Value along_depth = side.depth.is_consecutive();
    const Value interleaved = eq(side.outer.step(), side.depth.run()) & eq(side.depth.step(), 1);
    const Value is_split = elements.is(split_pair);
    const Value rows = select(is_split, 2 * depth.count, depth.count);
    Region region = Region::of(start, select(eq(side.outer.step(), 1), rows, 0), outer.count,
                               select(is_split, elements.apart, side.depth.step()));
    region = choose(interleaved,
                    Region::of(start, ceil_div(depth.count, side.depth.run()), outer.count * side.outer.step(),
                               side.depth.strides[1]),
                    region);
    region = choose(along_depth, Region::of(start, outer.count, depth.count, side.outer.step()), region);
    region.runs = select(outer.count > 0, region.runs, 0);
    return region;
  }

  /// The lines that are read next: more of this `share`, or those at the next depth, or the first of the next item.
  Region lines_after(const Side& side, const Elements& source, const Span& share, const Span& lines,
                     const Span& depth) const {
    const Value is_last = lines.end() >= share.end();
    const Value deeper = depth.end() < depth_.count;
    const Span all{0, side.outer.size()};
    return region_of(side, source, all.piece(select(is_last & deeper, share.first, lines.end()), blocking_.lines),
                     depth_.piece(select(is_last, select(deeper, depth.end(), 0), depth.first), blocking_.depth));
  }

  /// The source of the next block that is packed.
  Region block_after(const Span& lanes, const Span& depth) const {
    const int width = tiling_.panel_width();
    const Value deeper = depth.end() < depth_.count;
    const Span next_lanes = lanes_.piece(select(deeper, lanes.first, lanes.end()), blocking_.lanes);
    const Span next_depth = depth_.piece(select(deeper, depth.end(), 0), blocking_.depth);
    const Region packed = Region::of(packed_at(next_lanes, next_depth),
                                     ceil_div(next_lanes.count, width) * next_depth.count, width, width);
    return choose(job_.packed, packed, region_of(job_.shared, shared_, next_lanes, next_depth));
  }

  Builder& b_;
  const ProductJob& job_;
  Tiling tiling_;
  Value batch_;
  Span lanes_;
  Span depth_;
  Blocking blocking_;
  Elements shared_;
  /// Whether there are several blocks of depth.
  Value keeps_sums_;
  Value sums_pitch_;
  Value panel_pitch_;
  /// The panels of one block of depth.
  Value block_floats_;
  /// For whichever routine is called next.
  Value offsets_;
  Value depth_offsets_;
  Value line_offsets_;
  Value panels_;
  Value sums_;
  /// For a copy of the lines, and then for the transposed sums.
  Value spare_;
};

void share_blocks(Builder& b, const ProductJob& sizes, const Value& words) {
  const Grid grid = choose_grid(b, sizes);
  const Blocking blocking = choose_blocking(b, sizes, grid);
  const Value items = blocking.lane_items * blocking.unit_items;
  share_items(b, grid.tasks * items, grid.threads, [&](const EachItem& each_item) {
    const auto job = from_words<ProductJob>(b, words);
    const Value kept = b.words({-1, -1});
    each_item([&](const Value& item) {
      const Value task = item / items;
      const Value stripe = task / grid.panel_cuts;
      const Span task_units = cut_of(stripe % grid.unit_cuts, grid.unit_cuts, grid.units, 1, grid.units);
      const Span task_lanes = cut_of(task % grid.panel_cuts, grid.panel_cuts, grid.panels,
                                     tiling_for(b.target()).panel_width(), job.shared.outer.size());
      const Span lanes = task_lanes.piece_number(item % items / blocking.unit_items, blocking.lanes);
      const Span units = task_units.piece_number(item % blocking.unit_items, blocking.units);
      b.when((lanes.count > 0) & (units.count > 0),
             [&] { Item(b, job, blocking, stripe / grid.unit_cuts, task_lanes).emit(lanes, units, kept); });
    });
  });
}

}  // namespace

void BlockedProduct::define(Builder& b, const Value& words) {
  const auto job = from_words<ProductJob>(b, words);
  b.when(WeightedRows::suits(b, job), [&] { run(b, WeightedRows{job}); }, [&] { share_blocks(b, job, words); });
}

}  // namespace fxfarm::kernels::products
