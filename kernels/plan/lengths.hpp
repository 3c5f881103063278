// Lets flat loops that differ only in their length share a kernel.
#pragma once

#include "kernels/plan/draft.hpp"

namespace fxfarm::kernels {

/// Such kernels take their length as a scalar. An optimizer step then compiles one kernel for all its parameters.
void share_across_lengths(Draft& draft);

}  // namespace fxfarm::kernels
