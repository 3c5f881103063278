// The distinct kernels of a program.
#pragma once

#include <unordered_map>

#include "kernels/plan/draft.hpp"
#include "kernels/planner.hpp"

namespace fxfarm::kernels {

class Catalogue {
 public:
  explicit Catalogue(Planned& planned) : planned_(planned) {}

  /// Lists each kernel of the draft that is new, and points the steps at the list.
  void add(Draft& draft);

 private:
  std::int32_t number_of(DraftKernel& drafted);

  Planned& planned_;
  std::unordered_map<std::size_t, std::vector<std::int32_t>> by_hash_;
};

}  // namespace fxfarm::kernels
