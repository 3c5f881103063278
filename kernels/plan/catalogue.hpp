// The distinct kernels of a program.
#pragma once

#include <unordered_map>

#include "kernels/plan/draft.hpp"
#include "kernels/plan/planner.hpp"

namespace fxfarm::kernels {

struct KernelHash {
  std::size_t operator()(const ir::Kernel& kernel) const;
};

class Catalogue {
 public:
  explicit Catalogue(Planned& planned) : planned_(planned) {}

  /// Keeps the draft's kernels for the next `settle`.
  void take(Draft& draft);
  /// Shares the kernels of these plans across sizes, lists each that is new, and points the steps at the list.
  void settle(std::span<ir::Plan* const> plans);

 private:
  std::int32_t number_of(const ir::Kernel& kernel, const std::string& name);

  Planned& planned_;
  std::vector<DraftKernel> taken_;
  std::unordered_map<ir::Kernel, std::int32_t, KernelHash> numbers_;
};

}  // namespace fxfarm::kernels
