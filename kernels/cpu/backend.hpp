// The `Backend` of CPUs. Its objects and libraries are ELF files.
#pragma once

#include <span>
#include <string>

#include "ir/arg.hpp"
#include "ir/loops/kernel.hpp"
#include "ir/target.hpp"

namespace fxfarm::kernels::cpu {

ir::Bytes compile(const ir::Kernel& kernel, const std::string& symbol, ir::Target target);
ir::Bytes link(std::span<const ir::Bytes> objects, ir::Target target);
std::string disassemble(const ir::Bytes& library, const std::string& symbol, ir::Target target);

}  // namespace fxfarm::kernels::cpu
