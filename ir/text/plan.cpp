#include "ir/text/plan.hpp"

#include "ir/text/fields.hpp"

namespace fxfarm::ir {
namespace {

std::string values_text(const std::vector<ValueId>& values) {
  return joined(values, [](ValueId id) { return fmt::format("%{}", id); });
}

/// The fields that have no place of their own in the line.
template <Reflected T>
std::string attributes_text(const T& rest) {
  return rest == T() ? "" : " " + field_text(rest);
}

std::string plan_text(const Plan& plan, const std::string& indent) {
  const auto definition = [&](ValueId id) { return fmt::format("%{}: {}", id, to_string(plan.types[id])); };
  std::string out = fmt::format("plan({}) {{\n", joined(plan.inputs, definition));
  if (!plan.blocks.empty()) out += fmt::format("{}  blocks {}\n", indent, field_text(plan.blocks));
  for (const Step& step : plan.steps) {
    const std::string name = step.kind == StepKind::kernel ? fmt::format("kernel{}", step.kernel)
                             : !step.op.empty()            ? step.op
                                                           : std::string(name_of(step.kind));
    const Step rest{.mutates = step.mutates,
                    .view = step.view,
                    .scalars = step.scalars,
                    .joins_next = step.joins_next,
                    .block = step.block,
                    .offset = step.offset};
    out +=
        fmt::format("{}  {}{}{}({}{}){}", indent, joined(step.results, definition), step.results.empty() ? "" : " = ",
                    name, values_text(step.operands), listed(step.args), attributes_text(rest));
    for (const Plan& region : step.regions) out += " with " + plan_text(region, indent + "  ");
    out += step.release.empty() ? "\n" : fmt::format(" release {}\n", values_text(step.release));
  }
  return out + fmt::format("{0}  return {1}\n{0}}}", indent, listed(plan.outputs));
}

std::string instr_text(const Instr& instr) {
  const std::string operands = joined(instr.operands, [](std::int32_t k) { return fmt::format("v{}", k); });
  std::string index = to_string(instr.index);
  switch (instr.kind) {
    case InstrKind::value: return index;
    case InstrKind::load: return fmt::format("b{}[{}]", instr.buffer, index);
    case InstrKind::store: return fmt::format("b{}[{}] = {}", instr.buffer, index, operands);
    case InstrKind::check: return fmt::format("check({} < {})", operands, index);
    case InstrKind::reduce:
      return fmt::format("{}({}{})", name_of(instr.reducer), operands,
                         yields_position(instr.reducer) ? ", " + index : "");
    default: return fmt::format("{}({})", name_of(instr.prim), operands);
  }
}

std::string nest_text(const Nest& nest) {
  int number = 0;
  const auto loop_text = [&](const Loop& loop) {
    return fmt::format("{}i{} < {}", loop.reduction ? "reduce " : "", number++, to_string(loop.extent));
  };
  std::string out = fmt::format("  nest({}) {{\n", joined(nest.loops, loop_text));
  for (std::size_t k = 0; k < nest.body.size(); ++k) {
    const Instr& instr = nest.body[k];
    out += instr.kind == InstrKind::store ? "    " : fmt::format("    v{}: {} = ", k, name_of(instr.dtype));
    out += instr_text(instr) + (instr.mask ? fmt::format(" if v{}\n", *instr.mask) : "\n");
  }
  return out + "  }\n";
}

std::string kernel_text(const Kernel& kernel) {
  int number = 0;
  const auto buffer_text = [&](const KernelBuffer& buffer) {
    return fmt::format("{}b{}: {}[{}]", buffer.written ? "out " : "", number++, name_of(buffer.dtype),
                       to_string(buffer.elements));
  };
  Kernel rest = kernel;
  rest.buffers.clear();
  rest.nests.clear();
  return fmt::format("({}){} {{\n{}}}\n", joined(kernel.buffers, buffer_text), attributes_text(rest),
                     joined(kernel.nests, nest_text, ""));
}

}  // namespace

std::string to_text(const Artifact& artifact, std::span<const Kernel> kernels) {
  std::string out;
  if (artifact.prepare)
    out += fmt::format("prepare {} {}\n", field_text(artifact.prepare_inputs), plan_text(*artifact.prepare, ""));
  out += plan_text(artifact.forward, "") + '\n';
  for (const auto& [plan, saved, slots, targets] : artifact.backward) {
    out += fmt::format("backward {{saved={}, slots={}, targets={}}} {}\n", field_text(saved), field_text(slots),
                       field_text(targets), plan_text(plan, ""));
  }
  for (std::size_t k = 0; k < kernels.size(); ++k)
    out += fmt::format("kernel{} {}{}", k, artifact.kernels[k].name, kernel_text(kernels[k]));
  return out;
}

}  // namespace fxfarm::ir
