#include "fusion/compiled.hpp"

#include <algorithm>

#include "ir/text.hpp"
#include "ir/text/syntax.hpp"
#include "ir/verify.hpp"
#include "kernels/plan/binding.hpp"
#include "passes/pipeline/run.hpp"

namespace fxfarm::test {
namespace {

std::string loops_of(const ir::Kernel& kernel) {
  std::string text;
  for (const ir::Nest& nest : kernel.nests) {
    if (&nest != kernel.nests.data()) text += " |";
    for (const ir::Loop& loop : nest.loops) text += (loop.reduction ? " r" : " ") + ir::to_string(loop.extent);
  }
  return text;
}

}  // namespace

Compiled::Compiled(const std::string& graph, const std::string& header)
    : fused(ir::parse_program(std::string(ir::text_magic) + " " + std::to_string(ir::text_version) + " partitioned\n" +
                              header + "\n" + graph)) {
  ir::verify(fused);
  planned = *passes::run_named({"fusion"}, fused, passes::Registry(), {}).planned;
}

Lines Compiled::work() const {
  Lines lines;
  for (const ir::Step& step : plan().steps) {
    if (step.kind == ir::StepKind::call) lines.push_back(step.op);
    if (step.kind != ir::StepKind::kernel) continue;
    const ir::Kernel& kernel = planned.kernels[step.kernel];
    lines.push_back(planned.artifact.kernels[step.kernel].name +
                    loops_of(kernel.product ? kernels::unbind_from_step(kernel, step) : kernel));
  }
  return lines;
}

const ir::Kernel& Compiled::kernel(int number) const {
  return planned.kernels[steps(ir::StepKind::kernel).at(number).kernel];
}

Lines Compiled::indices(ir::InstrKind kind, int number) const {
  Lines lines;
  for (const ir::Nest& nest : kernel(number).nests) {
    for (const ir::Instr& instr : nest.body) {
      if (instr.kind == kind) lines.push_back(ir::to_string(instr.index) + (instr.mask ? " masked" : ""));
    }
  }
  return lines;
}

int Compiled::count(ir::Prim prim, int number) const {
  int total = 0;
  for (const ir::Nest& nest : kernel(number).nests) {
    for (const ir::Instr& instr : nest.body) total += instr.kind == ir::InstrKind::compute && instr.prim == prim;
  }
  return total;
}

std::vector<ir::Step> Compiled::steps(ir::StepKind kind) const {
  std::vector<ir::Step> found;
  std::ranges::copy_if(plan().steps, std::back_inserter(found),
                       [&](const ir::Step& step) { return step.kind == kind; });
  return found;
}

std::string symbols(const std::vector<int>& samples) {
  std::string text;
  for (const int sample : samples) text += "symbol {sample=" + std::to_string(sample) + ", range={lower=2}}\n";
  return text;
}

}  // namespace fxfarm::test
