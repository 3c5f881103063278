// From an LLVM module to machine code.
#pragma once

#include <string>

#include "ir/target.hpp"

struct LLVMOpaqueModule;

namespace fxfarm::kernels::codegen {

/// LLVM's name for the platform. The first call makes LLVM ready for use.
const char* prepared_triple(ir::Target target);

/// Verifies, tidies and compiles `module`, which it changes, to an ELF object or to PTX.
std::string run_backend(LLVMOpaqueModule* module, ir::Target target);

}  // namespace fxfarm::kernels::codegen
