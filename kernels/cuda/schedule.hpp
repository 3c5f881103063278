// How the points of a nest are dealt to the threads of a GPU.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "kernels/codegen/dataflow.hpp"

namespace fxfarm::kernels::cuda {

using codegen::Dataflow, codegen::Instrs, ir::Expr;

/// Loops that count as one index, outermost first. A *unit* is a point, or a vector along the last loop.
struct Walk {
  std::vector<int> loops;
  int lanes = 1;
  /// For each loop, its units.
  ir::Shape extents;

  Expr units() const { return ir::product(extents); }
};

/// Each thread takes `turns` units.
struct Pointwise {
  /// Whether the last vector of a line may stick out.
  bool has_tail = false;
};

/// A transposition. Each block takes a square, whose sides are the last two loops, and turns it in shared memory.
struct Tiles {
  int side = 0;
  /// The loads and stores whose elements are consecutive along the last loop but one.
  Instrs turned;
};

/// A *row* is a unit of the parallel loops. A *team* of threads sweeps its reduction loops.
struct Rows {
  Walk sweep;
  int team = 1;
  /// Whether a team's threads are neighbours, because a row's elements are. Otherwise the rows are.
  bool is_inner = false;
  /// Whether `turns` cover a row, which then stays in registers from one sweep to the next.
  bool is_held = false;
  /// Set if so many blocks share each row. Each level of reductions then ends a grid.
  std::optional<Expr> chunks;
};

struct Schedule {
  /// The instructions that an effect depends on.
  Instrs live;
  Walk parallel;
  /// How many units a thread loads before it waits for one.
  int turns = 1;
  std::variant<Pointwise, Tiles, Rows> style;
  /// For each grid.
  std::vector<Expr> blocks;
  Expr scratch_bytes;
  /// What must be multiples of the lanes, so that each vector is aligned.
  std::vector<Expr> multiples;

  /// The walk whose units are vectors, or either.
  const Walk& widest() const {
    const auto* rows = std::get_if<Rows>(&style);
    return rows != nullptr && rows->sweep.lanes > 1 ? rows->sweep : parallel;
  }
};

/// Any choice is right for any sizes, but quick only for some.
enum class RowSizes : std::uint8_t {
  usual,
  /// A warp is enough for a row, whose length is not known.
  brief,
  /// Too few to fill the GPU, and long.
  few
};

enum class Accesses : std::uint8_t {
  vectors,
  elements,
  /// Elements, in as little code as will do. It is for the rare buffer that is not aligned.
  plain
};

struct SizeClass {
  RowSizes sizes = RowSizes::usual;
  Expr condition = 1;
};

/// Those that a call may fall in. The last has no condition.
std::vector<SizeClass> size_classes(const Dataflow& flow);

Schedule schedule_nest(const Dataflow& flow, RowSizes sizes, Accesses accesses);

/// The live reductions of one level, counted from 1.
Instrs reduces_at(const Dataflow& flow, const Instrs& live, int level);
/// The highest such level.
int levels_of(const Dataflow& flow, const Instrs& live);
/// The effects within the sweep that follows the reductions of `level`.
Instrs effects_after(const Dataflow& flow, int level);

}  // namespace fxfarm::kernels::cuda
