#include "kernels/plan/buffers.hpp"

#include <algorithm>

namespace fxfarm::kernels {
namespace {

/// Whether each element of `read` is loaded only at the point that stores the same element of `written`.
bool reads_in_step(const ir::Nest& nest, std::int32_t read, std::int32_t written) {
  const auto store = std::ranges::find_if(
      nest.body, [&](const ir::Instr& instr) { return is_access(instr) && instr.buffer == written; });
  for (auto load = nest.body.begin(); load != nest.body.end(); ++load) {
    if (load->kind != InstrKind::load || load->buffer != read) continue;
    if (store == nest.body.end() || load > store || load->index != store->index) return false;
    if (std::ranges::any_of(nest.loops, &ir::Loop::reduction)) return false;
  }
  return true;
}

/// Makes the loads of `read` use `written`, and drops the nests that then copy elements onto themselves.
void share_buffer(ir::Kernel& kernel, std::int32_t read, std::int32_t written) {
  for (ir::Nest& nest : kernel.nests) {
    for (ir::Instr& instr : nest.body) {
      if (!is_access(instr)) continue;
      if (instr.buffer == read) instr.buffer = written;
      if (instr.buffer > read) --instr.buffer;
    }
  }
  kernel.buffers.erase(kernel.buffers.begin() + read);
  const auto is_idle = [](const ir::Nest& nest) {
    return nest.body.size() == 2 && nest.body[0].kind == InstrKind::load && nest.body[0].buffer == nest.body[1].buffer;
  };
  if (!std::ranges::all_of(kernel.nests, is_idle)) std::erase_if(kernel.nests, is_idle);
}

}  // namespace

bool redirect(Draft& draft, ir::Step& step, ValueId result, ValueId target, std::optional<ValueId> read) {
  ir::Kernel& kernel = draft.kernels[step.kernel].kernel;
  const auto buffer_of = [&](ValueId value) {
    return static_cast<std::int32_t>(std::ranges::find(step.operands, value) - step.operands.begin());
  };
  const std::int32_t written = buffer_of(result);
  if (!read) {
    step.operands[written] = target;
    return true;
  }
  const std::int32_t shared = buffer_of(*read);
  const auto in_step = [&](const ir::Nest& nest) { return reads_in_step(nest, shared, written); };
  if (kernel.product || kernel.attention || !std::ranges::all_of(kernel.nests, in_step)) return false;
  step.operands[written] = target;
  share_buffer(kernel, shared, written);
  step.operands.erase(step.operands.begin() + shared);
  return true;
}

}  // namespace fxfarm::kernels
