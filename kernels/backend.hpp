// What the farm asks of a device's code generator. Each function is pure, and safe to call from several threads.
#pragma once

#include <span>
#include <string>

#include "ir/arg.hpp"
#include "ir/loops/kernel.hpp"
#include "ir/target.hpp"

namespace fxfarm::kernels {

/// What it generates is selected by its targets' rows in ir/target.hpp, which lowering and the passes read.
struct Backend {
  /// An object that defines `symbol`, an `ir::KernelFunction`, and nothing else that is visible.
  ir::Bytes (*compile)(const ir::Kernel& kernel, const std::string& symbol, ir::Target target);
  /// A library that imports nothing.
  ir::Bytes (*link)(std::span<const ir::Bytes> objects, ir::Target target);
  /// The kernel `symbol` of a library and the functions that belong to it, an instruction a line. Throws an `invalid`
  /// error if the library is damaged or has no such kernel.
  std::string (*disassemble)(const ir::Bytes& library, const std::string& symbol, ir::Target target);
};

const Backend& backend_of(ir::Target target);

}  // namespace fxfarm::kernels
