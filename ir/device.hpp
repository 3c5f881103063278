// The kinds of processor. Each has a back end in kernels/, and a part of the runtime.
#pragma once

#include "ir/reflect.hpp"

namespace fxfarm::ir {

FXFARM_ENUM(Device, cpu, cuda);

}  // namespace fxfarm::ir
