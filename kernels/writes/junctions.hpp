// Keeps the gradients of slices small on their way from one part of a backward pass to another (see ir/parts.hpp).
#pragma once

#include "ir/graph.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::kernels::writes {

/// Where many terms of junctions are zero but for a slice, just the slice goes through a junction, and the part that
/// takes it adds it in its place. A junction that a hook can see keeps its terms.
void narrow_junctions(ir::Graph& backward, const Sizes& sizes);

}  // namespace fxfarm::kernels::writes
