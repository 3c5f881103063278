// The closures through which the routine of flex attention runs a kernel's score function.
#pragma once

#include "ir/loops/kernel.hpp"
#include "kernels/cpu/routines/attention.hpp"

namespace fxfarm::kernels::products {

/// `job` with the function that the one nest of `kernel` holds.
FlexAttentionForward with_score_function(Builder& b, const ir::Kernel& kernel, const AttentionJob& job);

}  // namespace fxfarm::kernels::products
