// The codegen stage. Both functions are pure, and safe to call from several threads.
#pragma once

#include <span>
#include <string>

#include "ir/arg.hpp"
#include "ir/kernel.hpp"
#include "ir/target.hpp"

namespace fxfarm::kernels {

/// An ELF object that defines `symbol`, an `ir::KernelFunction`, and nothing else that is visible.
ir::Bytes compile(const ir::Kernel& kernel, const std::string& symbol, ir::Target target);

/// A shared object that imports nothing.
ir::Bytes link(std::span<const ir::Bytes> objects, ir::Target target);

}  // namespace fxfarm::kernels
