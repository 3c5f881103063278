// The forms of a kernel, each with a schedule for every nest.
#pragma once

#include "ir/loops/grids.hpp"
#include "kernels/cuda/schedule.hpp"

namespace fxfarm::kernels::cuda {

struct Form {
  /// Its grids have the blocks of all nests, one nest after the other. So has its scratch memory.
  ir::KernelForm launch;
  std::vector<Schedule> schedules;
};

/// They refer to the kernel. Throws an `invalid` error for one that breaks the rules, or has a product.
std::vector<Dataflow> flows_of(const ir::Kernel& kernel);

std::vector<Form> choose_forms(const ir::Kernel& kernel, std::span<const Dataflow> flows);

/// The room that a nest takes in the scratch memory.
Expr scratch_share(const Schedule& schedule);

}  // namespace fxfarm::kernels::cuda
