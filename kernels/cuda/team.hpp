// The threads of a block that share a row, and how they merge their partial results.
#pragma once

#include "kernels/codegen/accumulators.hpp"
#include "kernels/cuda/grid_builder.hpp"
#include "kernels/cuda/schedule.hpp"

namespace fxfarm::kernels::cuda {

class Team {
 public:
  Team(GridBuilder& b, const Rows& rows);

  int teams_in_block() const;
  /// Which of those this thread is in, and its place in it. Both are uint32.
  Value number() const;
  Value member() const;

  /// Gives each member the merged results of all, in a fixed order. All threads of the block must reach it.
  Values merge(const codegen::Accumulators& accumulators, Values partials) const;

 private:
  Values merge_warps(const codegen::Accumulators& accumulators, const Values& partials) const;

  GridBuilder& b_;
  int size_;
  /// From one member's thread to the next.
  int spacing_;
};

}  // namespace fxfarm::kernels::cuda
