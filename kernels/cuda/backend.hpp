// The `Backend` of NVIDIA's GPUs. Its objects and libraries are PTX, which the driver turns into machine code.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/arg.hpp"
#include "ir/loops/grids.hpp"
#include "ir/loops/kernel.hpp"
#include "ir/target.hpp"

namespace fxfarm::kernels::cuda {

ir::Bytes compile(const ir::Kernel& kernel, const std::string& symbol, ir::Target target);
std::vector<ir::KernelForm> forms(const ir::Kernel& kernel);
ir::Bytes link(std::span<const ir::Bytes> objects, ir::Target target);
/// A whole module, as `ptxas` takes it.
std::string disassemble(const ir::Bytes& library, const std::string& symbol, ir::Target target);

}  // namespace fxfarm::kernels::cuda
