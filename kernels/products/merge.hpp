// Joins product kernels with their neighbours in a plan.
#pragma once

#include "kernels/plan/draft.hpp"

namespace fxfarm::kernels::products {

/// A pointwise kernel that reads a product becomes its epilogue, and products that pack the same input become one.
void merge(Draft& draft);

}  // namespace fxfarm::kernels::products
