// What a nest's loads and stores say about the loop along which neighbouring threads should lie.
#pragma once

#include "kernels/cuda/schedule.hpp"

namespace fxfarm::kernels::cuda {

/// For tuning. A size of which nothing is known counts as fairly large.
double likely_extent(const Dataflow& flow, int loop);
double likely_points(const Dataflow& flow, codegen::LoopSet loops);

bool is_consecutive(const Dataflow& flow, int access, int loop);
/// The loop along which most of the bytes of `accesses` are consecutive, if any are.
std::optional<int> consecutive_loop(const Dataflow& flow, const Instrs& accesses);

struct Vectors {
  int lanes = 1;
  /// As in `Schedule`.
  std::vector<Expr> multiples;
};

/// The vectors along `loop` that leave each access aligned or the same in all lanes. `whole` asks that none sticks out.
Vectors vectors_along(const Dataflow& flow, const Instrs& accesses, int loop, int most_lanes, bool whole);

/// `last` goes to the end if it is among `loops`, and has vectors of `lanes`.
Walk walk_of(const Dataflow& flow, codegen::LoopSet loops, std::optional<int> last, int lanes);

}  // namespace fxfarm::kernels::cuda
