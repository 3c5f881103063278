// Carries out the writes of kernels/writes/ops.hpp.
#pragma once

#include <span>

#include "ir/convention.hpp"
#include "kernels/plan/draft.hpp"

namespace fxfarm::kernels {

/// Each write becomes a view of the tensor that it changes, whose piece is computed right in its window. Wherever the
/// order of the steps does not allow one of the two, ATen copies.
void place_writes(Draft& draft, const Sizes& sizes, std::span<const ir::Mutation> mutations);

}  // namespace fxfarm::kernels
