// From a kernel to PTX: the way through this folder.
#include "kernels/codegen/index.hpp"
#include "kernels/cuda/backend.hpp"
#include "kernels/cuda/emitters.hpp"
#include "kernels/cuda/forms.hpp"

namespace fxfarm::kernels::cuda {
namespace {

void emit_grid(GridBuilder& b, std::span<const Dataflow> flows, const Form& form, std::size_t grid) {
  b.each_block(codegen::emit_expr(b, form.launch.blocks[grid]), [&](const Value& number) {
    Expr first_block = 0;
    Expr scratch_before = 0;
    for (std::size_t k = 0; k < flows.size(); ++k) {
      const Schedule& schedule = form.schedules[k];
      const Scope outside(b, flows[k], b.buffers());
      const Value scratch = b.scratch_memory() + outside.scalar(scratch_before);
      scratch_before = scratch_before + scratch_share(schedule);
      if (grid >= schedule.blocks.size() || schedule.blocks[grid] == 0) continue;

      const Block block{b, outside, schedule, grid, number - outside.scalar(first_block), scratch};
      const auto emit = [&] { std::visit([&](const auto& style) { emit_block(block, style); }, schedule.style); };
      first_block = first_block + schedule.blocks[grid];
      if (flows.size() == 1) return emit();
      const Value blocks = convert(outside.scalar(schedule.blocks[grid]), DType::uint64);
      b.when(convert(block.number, DType::uint64) < blocks, emit);
    }
  });
}

}  // namespace

ir::Bytes compile(const ir::Kernel& kernel, const std::string& symbol, ir::Target target) {
  const std::vector<Dataflow> flows = flows_of(kernel);
  ir::Bytes object;
  for (std::size_t number = 0; const Form& form : choose_forms(kernel, flows)) {
    for (std::size_t grid = 0; grid < form.launch.blocks.size(); ++grid) {
      GridBuilder b(target, ir::entry_name(symbol, number, grid), kernel, form.launch.calls);
      emit_grid(b, flows, form, grid);
      object.data += b.ptx();
    }
    ++number;
  }
  return object;
}

}  // namespace fxfarm::kernels::cuda
