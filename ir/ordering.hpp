// Orders passes by stage, `before` and `after`: the farm's, and the client's Python passes.
#pragma once

#include <span>
#include <vector>

#include "ir/stage.hpp"

namespace fxfarm::ir {

struct PassPlace {
  Stage stage = Stage::post_grad;
  std::string name;
  std::vector<std::string> before, after;
  FXFARM_FIELDS(PassPlace, stage, name, before, after);
};

/// What a pass does when one that is listed later must precede it.
enum class Blocked : std::uint8_t { pulls_it_forward, lets_others_pass };

/// Both hold positions in the given list.
struct Ordering {
  /// It lacks some passes if there is a cycle.
  std::vector<std::size_t> order;
  /// Each must precede the next, and the last is the first.
  std::vector<std::size_t> cycle;
};

/// Keeps the given order where no constraint decides. Unknown names constrain nothing.
Ordering order_passes(std::span<const PassPlace> passes, Blocked blocked);

}  // namespace fxfarm::ir
