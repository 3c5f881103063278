#include "kernels/plan/lengths.hpp"

#include <algorithm>
#include <unordered_map>

#include "kernels/plan/catalogue.hpp"

namespace fxfarm::kernels {
namespace {

/// The kernel with its length as one more scalar, if it is one parallel loop over whole tensors and single numbers.
std::optional<ir::Kernel> for_any_length(const ir::Kernel& kernel) {
  if (kernel.product || kernel.nests.size() != 1 || kernel.nests[0].loops.size() != 1) return std::nullopt;
  const ir::Loop& loop = kernel.nests[0].loops[0];
  const auto is_flat = [&](const ir::Instr& instr) {
    if (!is_access(instr)) return true;
    const ir::Expr& elements = kernel.buffers[instr.buffer].elements;
    return instr.index == 0 ? elements == 1 : instr.index == ir::Expr::loop(0) && elements == loop.extent;
  };
  if (loop.reduction || !loop.extent.is_constant() || !std::ranges::all_of(kernel.nests[0].body, is_flat)) {
    return std::nullopt;
  }
  ir::Kernel general = kernel;
  const ir::Expr length = ir::Expr::symbol(general.scalars++);
  general.nests[0].loops[0].extent = length;
  for (ir::KernelBuffer& buffer : general.buffers) {
    if (buffer.elements == loop.extent) buffer.elements = length;
  }
  return general;
}

}  // namespace

void share_across_lengths(Draft& draft) {
  std::unordered_map<ir::Kernel, std::vector<ir::Step*>, KernelHash> users;
  for (ir::Step& step : draft.plan.steps) {
    if (step.kind != ir::StepKind::kernel) continue;
    if (auto general = for_any_length(draft.kernels[step.kernel].kernel)) users[std::move(*general)].push_back(&step);
  }
  const auto length_of = [&](const ir::Step* step) {
    return draft.kernels[step->kernel].kernel.nests[0].loops[0].extent;
  };
  for (const auto& [general, steps] : users) {
    // A known length gives less code.
    if (std::ranges::adjacent_find(steps, std::not_equal_to(), length_of) == steps.end()) continue;
    for (ir::Step* step : steps) {
      step->scalars.push_back(length_of(step));
      draft.kernels[step->kernel].kernel = general;
    }
  }
}

}  // namespace fxfarm::kernels
