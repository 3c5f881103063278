// Writes results over tensors that are no longer needed.
#pragma once

#include <span>

#include "ir/convention.hpp"
#include "kernels/plan/draft.hpp"

namespace fxfarm::kernels {

/// The new value of a mutated input is computed in that input's own memory, where nothing needs the old one any more.
/// Scatters update a temporary that they are the last to read, rather than a copy of it.
void update_in_place(Draft& draft, std::span<const ir::Mutation> mutations);

}  // namespace fxfarm::kernels
