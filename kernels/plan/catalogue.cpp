#include "kernels/plan/catalogue.hpp"

#include <algorithm>

#include "ir/checked.hpp"
#include "kernels/backend.hpp"
#include "kernels/plan/families.hpp"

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

std::int32_t Catalogue::number_of(const ir::Kernel& kernel, const std::string& name) {
  const auto [entry, is_new] = numbers_.try_emplace(kernel, static_cast<std::int32_t>(numbers_.size()));
  if (!is_new) return entry->second;
  planned_.artifact.kernels.push_back({.name = name,
                                       .buffers = kernel.buffers,
                                       .scalars = kernel.scalars,
                                       .forms = backend_of(planned_.artifact.target).forms(kernel)});
  planned_.sources.emplace_back();
  planned_.kernels.push_back(kernel);
  return entry->second;
}

void Catalogue::take(Draft& draft) {
  for (ir::Step& step : draft.plan.steps) {
    if (step.kind != ir::StepKind::kernel) continue;
    taken_.push_back(std::move(draft.kernels[step.kernel]));
    step.kernel = static_cast<std::int32_t>(taken_.size() - 1);
  }
}

void Catalogue::settle(std::span<ir::Plan* const> plans) {
  std::unordered_map<ir::Kernel, std::size_t, KernelHash> places;
  std::vector<ir::Kernel> distinct;
  std::vector<std::pair<ir::Step*, std::size_t>> users;
  const std::function<void(ir::Plan&)> collect = [&](ir::Plan& plan) {
    for (ir::Step& step : plan.steps) {
      std::ranges::for_each(step.regions, collect);
      if (step.kind != ir::StepKind::kernel) continue;
      const auto [entry, is_new] = places.try_emplace(std::move(taken_[step.kernel].kernel), distinct.size());
      if (is_new) distinct.push_back(entry->first);
      users.emplace_back(&step, entry->second);
    }
  };
  for (ir::Plan* plan : plans) collect(*plan);
  const std::vector<std::vector<ir::Expr>> scalars = share_across_sizes(distinct, planned_.artifact.target);

  std::vector<std::int32_t> numbers;
  for (const auto& [step, place] : users) {
    const DraftKernel& drafted = taken_[step->kernel];
    if (place == numbers.size()) numbers.push_back(number_of(distinct[place], drafted.name));
    step->kernel = numbers[place];
    step->scalars.insert(step->scalars.end(), scalars[place].begin(), scalars[place].end());
    if (drafted.name != planned_.artifact.kernels[step->kernel].name) step->op = drafted.name;
    std::vector<std::string>& sources = planned_.sources[step->kernel];
    for (const std::string& source : drafted.sources) {
      const auto at = std::ranges::lower_bound(sources, source);
      if (at == sources.end() || *at != source) sources.insert(at, source);
    }
  }
}

}  // namespace fxfarm::kernels
