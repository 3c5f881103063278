// Chooses between saving and recomputing.
#pragma once

#include <vector>

#include "ir/program.hpp"

namespace fxfarm::passes {

/// The nodes of a joint graph that each direction must run. No node is in both.
struct Directions {
  std::vector<bool> forward;
  std::vector<bool> backward;
};

struct SavedValue {
  ir::ValueId value = 0;
  /// The caller may write to it before the backward pass, in a program that eager accepts. So a copy is saved.
  bool copied = false;
};

/// The forward tensors to save, none of them a view. The backward graph recomputes the other ones that it reads.
std::vector<SavedValue> choose_saved_values(const ir::Program& joint, const Directions& directions);

}  // namespace fxfarm::passes
