// Whether the pre-grad passes run before the cache's lookup, or only on a miss.
#pragma once

#include <span>

#include "ir/options.hpp"
#include "ir/stage.hpp"

namespace fxfarm::ir {

struct Timing {
  /// `early` or `late`.
  PreGradTiming chosen;
  /// The position of a pass that forbids the `late` which was wanted, by having no UUID.
  std::optional<std::size_t> forbidden_by;
};

inline Timing choose_timing(PreGradTiming wanted, std::span<const PassIdentity> passes) {
  using enum PreGradTiming;
  for (std::size_t i = 0; i < passes.size(); ++i) {
    if (passes[i].stage != Stage::pre_grad || passes[i].uuid) continue;
    return {early, wanted == late ? std::optional(i) : std::nullopt};
  }
  return {wanted == early ? early : late, std::nullopt};
}

}  // namespace fxfarm::ir
