// Gathers small, independent kernels, such as those of an optimizer step, so that threads can share them.
#pragma once

#include "kernels/plan/draft.hpp"

namespace fxfarm::kernels {

/// Sets `Step::joins_next`, and reorders the run of views and loop nests that a batch comes from.
void form_batches(Draft& draft);

}  // namespace fxfarm::kernels
