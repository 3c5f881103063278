// Shows the machine code of a kernel, for reports.
#pragma once

#include <string>

#include "ir/arg.hpp"
#include "ir/target.hpp"

namespace fxfarm::kernels {

/// The kernel `symbol` of a linked library and the functions that belong to it, an instruction a line.
/// Throws an `invalid` error if the library is damaged or has no such kernel.
std::string disassemble(const ir::Bytes& library, const std::string& symbol, ir::Target target);

}  // namespace fxfarm::kernels
