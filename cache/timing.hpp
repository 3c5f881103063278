// Decides whether the pre-grad passes run before the lookup or only on a miss, and whether the cache can be used.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/options.hpp"
#include "ir/stage.hpp"

namespace fxfarm::cache {

struct Arbitration {
  /// `early` or `late`.
  ir::PreGradTiming timing = ir::PreGradTiming::late;
  /// Why no key can stand for this compile.
  std::optional<std::string> bypass;
  std::vector<std::string> warnings;
};

/// Late timing with a pre-grad pass that has no UUID is a `pass` error.
Arbitration arbitrate(ir::PreGradTiming wanted, std::span<const ir::PassIdentity> passes);

}  // namespace fxfarm::cache
