// Emits the two innermost loops of a nest whose buffers lie in different orders, a square tile at a time.
#pragma once

#include "kernels/cpu/vector_loop.hpp"

namespace fxfarm::kernels::codegen {

/// Runs `rows` of the schedule's tile loop and `columns` of its vector loop. Accesses that are contiguous along the
/// rows are transposed in registers. `run` finishes a vector, given the instructions that are left to emit.
void emit_tiles(const Scope& scope, const Schedule& schedule, const Span& rows, const Span& columns,
                const std::function<void(Scope& scope, const Instrs& wanted)>& run);

/// The turns of the tile loop that belong together on one thread.
int rows_at_a_time(const Schedule& schedule);

/// The usual tile, of four-byte elements in whole registers. Its shuffles take longer to compile than most kernels, so
/// it is one of the routines that are built with fxfarm.
struct TransposeSquare {
  static constexpr const char* symbol = "fxfarm_transpose_square";
  static void define(Builder& b, const Value& words);
};

}  // namespace fxfarm::kernels::codegen
