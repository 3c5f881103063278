// Makes the instructions of a nest as few, and its loops as plain, as they can be.
#pragma once

#include <vector>

#include "kernels/lowering/cluster.hpp"

namespace fxfarm::kernels {

/// Decides the tests that the loops' bounds decide, and drops repeated and unused instructions.
void simplify(FlatNest& flat, const Sizes& sizes);

/// Cuts a simplified nest at its seams into nests that each read one side. It stays whole if that adds much code.
std::vector<FlatNest> cut_at_seams(FlatNest flat, const Sizes& sizes);

/// Puts the parallel loops first, orders the loops as the tensors lie in memory, and merges those that act as one.
void arrange_loops(FlatNest& flat, const Sizes& sizes);

}  // namespace fxfarm::kernels
