#include "kernels/plan/catalogue.hpp"

#include <algorithm>

#include "ir/checked.hpp"

namespace fxfarm::kernels {

std::size_t KernelHash::operator()(const ir::Kernel& kernel) const {
  std::size_t hash = 0;
  for (const ir::KernelBuffer& buffer : kernel.buffers) hash = ir::mix_hash(hash, ir::hash_of(buffer.elements));
  for (const ir::Nest& nest : kernel.nests) {
    for (const ir::Instr& instr : nest.body) {
      hash = ir::mix_hash(hash, ir::hash_of(instr.index) + static_cast<std::size_t>(instr.prim));
    }
  }
  return hash;
}

std::int32_t Catalogue::number_of(DraftKernel& drafted) {
  const auto [entry, is_new] = numbers_.try_emplace(drafted.kernel, static_cast<std::int32_t>(numbers_.size()));
  if (!is_new) return entry->second;
  planned_.artifact.kernels.push_back(
      {.name = drafted.name, .buffers = drafted.kernel.buffers, .scalars = drafted.kernel.scalars});
  planned_.sources.emplace_back();
  planned_.kernels.push_back(std::move(drafted.kernel));
  return entry->second;
}

void Catalogue::add(Draft& draft) {
  for (ir::Step& step : draft.plan.steps) {
    if (step.kind != ir::StepKind::kernel) continue;
    DraftKernel& drafted = draft.kernels[step.kernel];
    step.kernel = number_of(drafted);
    if (drafted.name != planned_.artifact.kernels[step.kernel].name) step.op = drafted.name;
    std::vector<std::string>& sources = planned_.sources[step.kernel];
    for (const std::string& source : drafted.sources) {
      const auto place = std::ranges::lower_bound(sources, source);
      if (place == sources.end() || *place != source) sources.insert(place, source);
    }
  }
}

}  // namespace fxfarm::kernels
