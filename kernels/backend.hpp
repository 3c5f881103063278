// What the farm asks of a device's code generator. Each function is pure, and safe to call from several threads.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/arg.hpp"
#include "ir/loops/grids.hpp"
#include "ir/loops/kernel.hpp"
#include "ir/target.hpp"

namespace fxfarm::kernels {

/// What it generates is selected by its targets' rows in ir/target.hpp, which lowering and the passes read.
struct Backend {
  /// An object that defines `symbol` and nothing else that is visible: an `ir::KernelFunction`, or its forms' entries.
  ir::Bytes (*compile)(const ir::Kernel& kernel, const std::string& symbol, ir::Target target);
  /// `ir::KernelEntry::forms`.
  std::vector<ir::KernelForm> (*forms)(const ir::Kernel& kernel);
  /// A library that imports nothing.
  ir::Bytes (*link)(std::span<const ir::Bytes> objects, ir::Target target);
  /// The kernel `symbol` of a library and the functions that belong to it, an instruction a line. Throws an `invalid`
  /// error if the library is damaged or has no such kernel.
  std::string (*disassemble)(const ir::Bytes& library, const std::string& symbol, ir::Target target);
  /// For a file of such text.
  const char* extension;
};

const Backend& backend_of(ir::Target target);

}  // namespace fxfarm::kernels
