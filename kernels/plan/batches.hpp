// Gathers small, independent kernels, such as those of an optimizer step, so that threads can share them.
#pragma once

#include "kernels/plan/draft.hpp"

namespace fxfarm::kernels {

/// Sets `Step::joins_next`, and reorders the steps around each batch. Other steps keep their order.
void form_batches(Draft& draft);

}  // namespace fxfarm::kernels
