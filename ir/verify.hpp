// The verifier. Code that is given a verified program may index by its ids and trust the op table's signatures.
#pragma once

#include "ir/program.hpp"

namespace fxfarm::ir {

/// Throws an `invalid` error that names the node, its source line and the cause.
void verify(const Program& program);

}  // namespace fxfarm::ir
