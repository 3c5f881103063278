// From an LLVM module to machine code.
#pragma once

#include <string>

#include "ir/target.hpp"

struct LLVMOpaqueModule;

namespace fxfarm::kernels::codegen {

enum class Output { object, assembly };

/// Verifies, tidies and compiles `module`, which it changes.
std::string run_backend(LLVMOpaqueModule* module, ir::Target target, Output output);

}  // namespace fxfarm::kernels::codegen
