// Lets a kernel write a result into memory that exists.
#pragma once

#include "kernels/plan/draft.hpp"

namespace fxfarm::kernels {

/// Makes the kernel step write to `target` what it wrote to `result`, which has the same layout. `read` is the operand
/// that holds the same elements as `target`, if there is one. Returns false, and changes nothing, if the kernel needs
/// an element of that after it has written it.
bool redirect(Draft& draft, ir::Step& step, ir::ValueId result, ir::ValueId target, std::optional<ir::ValueId> read);

}  // namespace fxfarm::kernels
