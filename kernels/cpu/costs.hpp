// Rough costs of instructions, for choosing between schedules. One unit is one simple vector instruction.
#pragma once

#include <optional>

#include "kernels/codegen/dataflow.hpp"

namespace fxfarm::kernels::codegen {

/// How a nest is vectorised.
struct Vectors {
  /// None for scalar code.
  std::optional<int> loop;
  /// In one register.
  int lanes = 1;
  /// Where set, accesses that are contiguous along this loop rather than `loop` go through transposed tiles.
  std::optional<int> tile_loop;
};

/// A loop's typical extent or, if nothing is known of it, a guess.
std::int64_t likely_extent(const Dataflow& flow, int loop);
double likely_points(const Dataflow& flow, LoopSet loops);

bool varies_by_lane(const Dataflow& flow, const Vectors& vectors, int k);
bool is_transposed(const Dataflow& flow, const Vectors& vectors, int k);

/// Of running each of `instrs` once, on a vector or a scalar.
int cost_of(const Dataflow& flow, const Vectors& vectors, const Instrs& instrs);
/// Of running `instrs` over the whole nest.
double total_cost(const Dataflow& flow, const Vectors& vectors, const Instrs& instrs);

}  // namespace fxfarm::kernels::codegen
