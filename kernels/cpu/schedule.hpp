// Decides how a nest runs: the order of its loops, its vectors, its sweeps and what it keeps between them.
#pragma once

#include <vector>

#include "ir/target.hpp"
#include "kernels/cpu/costs.hpp"

namespace fxfarm::kernels::codegen {

/// One run of the reduction loops.
struct Sweep {
  Instrs reduces;
  /// All that it needs, those outside the reduction loops too.
  Instrs instrs;
  /// Costly values that it writes to row buffers for later sweeps, and those that it reads from there.
  Instrs kept;
  Instrs recalled;
  /// Loads and stores, of any sweep, for which it fetches ahead.
  Instrs prefetched;
  /// Of one turn.
  int cost = 0;
};

struct Schedule {
  Vectors vectors;
  /// Outermost first.
  std::vector<int> parallel_loops;
  std::vector<int> reduction_loops;
  /// The instructions that have an effect, and all that they depend on.
  Instrs live;
  std::vector<Sweep> sweeps;
  /// Costly values that vary with the vector loop alone, such as a batch norm's scale. They are computed once.
  Instrs columns;
  /// Without sweeps: the loads and stores for which it fetches ahead.
  Instrs prefetched;
  /// Its time does not count beside that of its kernel, so it gets the least code.
  bool minor = false;
  /// Whether each masked vector access is a single instruction.
  bool quick_masks = false;
  /// Of the whole nest, over the number of its points.
  double cost_per_point = 0;
};

Schedule schedule_nest(const Dataflow& flow, ir::Target target);

}  // namespace fxfarm::kernels::codegen
