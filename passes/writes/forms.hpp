// Brings what the tracers leave of a chain of writes into the forms that `versions` knows.
#pragma once

#include <span>
#include <utility>

#include "ir/graph.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::passes {

/// Writes `select_backward` and its kin as scatters into zeros, if there are enough for a chain. `decompose` leaves
/// those that get no kernel, such as the complex ones.
void spell_out_gradients(ir::Graph& graph);

/// Where an op such as `index_put` takes the copy of a view, as in AOTAutograd's gradient of `x[0].index_put_(…)`, the
/// copy becomes that view. Nothing can tell, since the op copies again.
void drop_copies_of_views(ir::Graph& graph, const kernels::Sizes& sizes);

/// Gives a copy of each gradient that is a part of a chain's tensor, which can then be overwritten.
void copy_returned_gradients(ir::Graph& graph, const kernels::Sizes& sizes);

/// Gives each result the layout of its base, where nothing can tell, and returns whether any has changed. A sum takes
/// the layout of its first term, which may be another in each step. The pairs are (result, base), in the graph's order.
bool keep_layouts(ir::Graph& graph, const kernels::Sizes& sizes,
                  std::span<const std::pair<ir::ValueId, ir::ValueId>> links);

}  // namespace fxfarm::passes
