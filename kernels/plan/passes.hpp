// The passes that work on a draft of a plan.
#pragma once

#include "kernels/plan/draft.hpp"

namespace fxfarm::kernels {

/// A pointwise kernel that reads a product becomes its epilogue, and products that pack the same input become one.
void merge_products(Draft& draft);

/// Carries out the writes of lowering/write_ops.hpp. Each becomes a view of the tensor that it changes, whose piece is
/// computed right in its window. Wherever the order of the steps does not allow one of the two, ATen copies.
void place_writes(Draft& draft);

/// The new value of a mutated input is computed in that input's own memory, where nothing needs the old one any more.
/// Scatters update a temporary that they are the last to read, rather than a copy of it.
void update_in_place(Draft& draft);

/// On a GPU, turns the calls of ops that write to the places that indices name into kernels. These take over
/// the pointwise work that computes their values and indices.
void generate_scatters(Draft& draft);

/// Gathers small, independent kernels, such as those of an optimizer step, so that threads can share them. It sets
/// `Step::joins_next`, and reorders the run of views and loop nests that a batch comes from.
void form_batches(Draft& draft);

}  // namespace fxfarm::kernels
