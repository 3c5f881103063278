#include "kernels/cpu/routines/blocking.hpp"

#include "kernels/cpu/routines/threads.hpp"
#include "kernels/products/tiling.hpp"

namespace fxfarm::kernels::products {
namespace {

/// What it costs a thread to pack a lane and to fetch a line, in multiply-adds of one element, for each step of depth.
constexpr int cost_of_a_lane = 12;
constexpr int cost_of_a_line = 8;

/// Up to so many lines stay in the second-level cache beside a block and the source of the next one.
constexpr int few_lines = 384;
constexpr int floats_beside_few_lines = 32 << 10;
/// With so many lanes in a block, lines are consumed no faster than memory supplies them.
constexpr int lanes_that_hide_memory = 128;
/// The fewest that wide tiles cover whole.
constexpr int panels_of_wide_tiles = 3;
/// Rows that lie pages apart cost a page walk each, so a block holds few of them: fewer still where there are few
/// lines to hide them behind.
constexpr int least_strided_depth = 32;
constexpr int most_strided_depth = 256;
constexpr int strided_depth_a_line = 4;
/// Sums that an epilogue finds in the first-level cache.
constexpr int finished_floats = 4 << 10;
/// Bound the scratch memory for partial sums, and for the panels of a whole depth.
constexpr int partial_floats = 256 << 10;
constexpr int kept_floats = 1 << 20;
/// Cores that share a host run at speeds a third apart. With so many items the quick one waits for little at the end.
constexpr int items_a_task = 16;
/// An item reads kept panels from the third-level cache once, which so many lines hide.
constexpr int least_lines_of_deep_item = 48;

/// The least multiple of `unit` that cuts `size` into as few pieces as `most`, itself such a multiple, does.
Value even_piece(const Value& size, const Value& most, const Value& unit) {
  return round_up(ceil_div(size, ceil_div(size, most)), unit);
}

}  // namespace

Grid choose_grid(Builder& b, const ProductJob& job) {
  const Tiling tiling = tiling_for(b.target());
  const Value batches = job.shared.batch.size();
  const Value lanes = job.shared.outer.size();
  Grid grid{.units = job.units(b), .panels = ceil_div(lanes, tiling.panel_width())};
  const Value work =
      batches * grid.units * tiling.line_unit() * ceil_div(lanes, tiling.lanes) * job.shared.depth.size();
  const Value threads = threads_for(work, job.threads);
  const Value cuts = cuts_for(b, batches, threads);
  const Values best =
      b.loop(1, min(cuts, grid.panels) + 1, 1, {INT64_MAX, 1}, [&](const Value& tried, const Values& at) {
        const Value task_lines = ceil_div(grid.units, cuts / tried) * tiling.line_unit();
        const Value task_lanes = min(ceil_div(grid.panels, tried) * tiling.panel_width(), lanes);
        const Value cost = task_lines * task_lanes + task_lanes * cost_of_a_lane + task_lines * cost_of_a_line;
        return Values{min(cost, at[0]), select(cost < at[0], tried, at[1])};
      });
  grid.panel_cuts = best[1];
  grid.unit_cuts = min(cuts / grid.panel_cuts, grid.units);
  grid.tasks = batches * grid.unit_cuts * grid.panel_cuts;
  grid.threads = threads;
  return grid;
}

Blocking choose_blocking(Builder& b, const ProductJob& job, const Grid& grid) {
  const Tiling tiling = tiling_for(b.target());
  const int width = tiling.panel_width();
  const int unit = tiling.line_unit();
  const Value depth = job.shared.depth.size();
  const Value lines = grid.units * unit;
  const Value lanes = job.shared.outer.size();
  const Value task_lanes = min(ceil_div(grid.panels, grid.panel_cuts) * width, lanes);
  const Value units = ceil_div(grid.units, grid.unit_cuts);
  const Side first_lines = job.part(b, 0).lines;
  Blocking blocking;
  blocking.lines_are_few = (lines <= few_lines) & (lines < lanes);
  blocking.sums_are_largest = depth < min(lines, lanes);
  blocking.paired = ~job.packed & job.takes(ir::Multiplicand::floats) & (lanes <= tiling.lanes) & eq(depth & 1, 0) &
                    first_lines.depth.is_consecutive();
  blocking.copy_lines = eq(job.part_count, 1) & first_lines.outer.is_consecutive() & (first_lines.depth.step() > unit);

  const Value floats = select(blocking.lines_are_few, b.constant(floats_beside_few_lines), tiling.cached_floats);
  const Value least_lanes = select(blocking.lines_are_few, select(job.packed, b.constant(width), 2 * width),
                                   min(round_up(lanes, width), lanes_that_hide_memory));
  Value most_depth = min(floats / least_lanes, most_block_depth);
  const Value strided = blocking.lines_are_few & ~job.packed & job.shared.outer.is_consecutive();
  most_depth =
      select(strided, clamp(lines * strided_depth_a_line, least_strided_depth, most_strided_depth), most_depth);
  most_depth = select(blocking.copy_lines, min(most_depth, most_strided_depth), most_depth);
  // A block holds whole groups, if those are summed in integers.
  const Value grain = select(job.shared.elements.is(DType::int32), b.constant(most_integer_group / 2), tiling.lanes);
  blocking.depth = min(even_piece(depth, max(most_depth & -grain, grain), grain), round_up(depth, tiling.lanes));
  // Large results are written in long rows, which are the lines' direction if they are transposed.
  const Value by_lines = job.transposed & blocking.sums_are_largest;
  const Value most_lanes = select(by_lines, b.constant(2 * width), most_block_lanes);
  blocking.lanes = even_piece(task_lanes, clamp((floats / blocking.depth) & -width, width, most_lanes), width);
  if (tiling.has_wide_tiles) {
    const Value pieces = max(task_lanes / (panels_of_wide_tiles * width), 1);
    blocking.lanes = max(blocking.lanes, select(by_lines, 0, round_up(ceil_div(task_lanes, pieces), width)));
  }
  // A block that is packed already must be one range of memory to be prefetched.
  blocking.lanes = select(job.packed & blocking.lines_are_few & (blocking.depth < depth), width, blocking.lanes);

  // Lines that come from memory are prefetched a block ahead, and the first block not at all, so theirs are small.
  const Value finished_units = clamp(finished_floats / (blocking.lanes * unit), 1, most_block_lines / unit);
  blocking.lines = select(job.transposed & ~by_lines, 1, finished_units) * unit;
  const Value is_deep = blocking.depth < depth;
  blocking.lane_items = ceil_div(task_lanes, blocking.lanes);
  const Value even_units = round_up(ceil_div(units * blocking.lane_items, items_a_task), blocking.lines / unit);
  const Value small_units =
      max(even_units, select(is_deep, b.constant((least_lines_of_deep_item + unit - 1) / unit), 1));
  const Value may_keep = job.packed | (blocking.lanes * depth <= kept_floats);
  const Value is_cut = may_keep & ~blocking.lines_are_few & (grid.threads > 1);
  const Value most_units = select(is_deep, min(partial_floats / (blocking.lanes * unit), units), units);
  blocking.units = select(is_cut, min(small_units, most_units), most_units);
  blocking.unit_items = ceil_div(units, blocking.units);
  blocking.keeps_panels = may_keep & (blocking.unit_items > 1);
  return blocking;
}

}  // namespace fxfarm::kernels::products
