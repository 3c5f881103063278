// The routines that product and attention kernels call. They take every size at run time, so a worker compiles each
// once for a target, and a kernel costs no more to compile than its epilogue.
#pragma once

#include <span>
#include <vector>

#include "ir/arg.hpp"
#include "ir/target.hpp"

namespace fxfarm::kernels::products {

/// The objects of the routines that `objects` call, directly or not.
std::vector<ir::Bytes> routines_for(std::span<const ir::Bytes> objects, ir::Target target);

}  // namespace fxfarm::kernels::products
