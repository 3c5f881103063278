// Nests without reductions, whose accesses agree on the order of memory.
#include "ir/loops/grids.hpp"
#include "kernels/cuda/emitters.hpp"

namespace fxfarm::kernels::cuda {
namespace {

void emit_unit(const Block& block, const Pointwise& style, const Value& unit) {
  const Walk& walk = block.schedule.parallel;
  const Instrs& live = block.schedule.live;
  Values coordinates = coordinates_of(block.outside, walk, unit);
  const auto whole = [&] { enter(block.outside, walk, coordinates).advance(live); };
  if (!style.has_tail) return whole();
  const Value first = coordinates.back() * walk.lanes;
  const Value end = block.outside.scalar(block.outside.flow().loops()[walk.loops.back()].extent);
  block.b.when(first + walk.lanes <= end, whole, [&] {
    block.b.loop(first, end, 1, [&](const Value& index) {
      coordinates.back() = index;
      enter(block.outside, {.loops = walk.loops}, coordinates).advance(live);
    });
  });
}

}  // namespace

void emit_block(const Block& block, const Pointwise& style) {
  const Schedule& schedule = block.schedule;
  const Counter count(block.outside, schedule.parallel.units());
  const Value end = count(schedule.parallel.units());
  const Value first = count(block.number) * (ir::threads_in_block * schedule.turns) + count(block.b.thread());
  if (schedule.turns == 1) return block.b.when(first < end, [&] { emit_unit(block, style, first); });

  // No branch stands between the loads of the turns, so all of them are on their way at once.
  std::vector<Scope> scopes;
  for (int turn = 0; turn < schedule.turns; ++turn) {
    const Value unit = min(first + turn * ir::threads_in_block, end - 1);
    scopes.push_back(enter(block.outside, schedule.parallel, coordinates_of(block.outside, schedule.parallel, unit)));
    scopes.back().advance(without_stores(block.outside.flow(), schedule.live));
  }
  for (int turn = 0; turn < schedule.turns; ++turn) {
    store_if(scopes[turn], schedule.live, first + turn * ir::threads_in_block < end);
  }
}

}  // namespace fxfarm::kernels::cuda
