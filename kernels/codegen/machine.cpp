#include "kernels/codegen/machine.hpp"

#include <llvm-c/Target.h>
#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Scalar.h>

#include <map>
#include <mutex>

#include "ir/error.hpp"

namespace fxfarm::kernels::codegen {
namespace {

void initialise_llvm() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeX86Disassembler();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
  LLVMInitializeAArch64Disassembler();
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
}

std::unique_ptr<llvm::TargetMachine> make_machine(ir::Target target) {
  const ir::TargetInfo& row = ir::info(target);
  const std::string triple = prepared_triple(target);
  std::string error;
  const llvm::Target* found = llvm::TargetRegistry::lookupTarget(triple, error);
  if (found == nullptr) throw ir::Error(ir::ErrorKind::internal, "LLVM cannot build for " + triple + ": " + error);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(found->createTargetMachine(
      triple, row.processor, row.features, options, llvm::Reloc::PIC_, std::nullopt, llvm::CodeGenOptLevel::Default));
}

/// Setting up a target and its passes costs as much as compiling a small kernel, so each thread keeps its own.
class Pipeline {
 public:
  explicit Pipeline(ir::Target target) : machine_(make_machine(target)) {
    llvm::TargetLibraryInfoImpl library(machine_->getTargetTriple());
    library.disableAllFunctions();
    passes_.add(new llvm::TargetLibraryInfoWrapperPass(library));
    passes_.add(llvm::createTargetTransformInfoWrapperPass(machine_->getTargetIRAnalysis()));
    // Emitters vectorise and unroll for themselves. LLVM's full pipeline triples the time and gains nothing.
    passes_.add(llvm::createEarlyCSEPass());
    passes_.add(llvm::createDeadCodeEliminationPass());
    const bool is_text = ir::info(target).runs_grids();
    machine_->addPassesToEmitFile(passes_, stream_, nullptr,
                                  is_text ? llvm::CodeGenFileType::AssemblyFile : llvm::CodeGenFileType::ObjectFile,
                                  /*DisableVerify=*/true);
  }

  std::string run(llvm::Module& module) {
    module.setTargetTriple(machine_->getTargetTriple().str());
    module.setDataLayout(machine_->createDataLayout());
    code_.clear();
    passes_.run(module);
    return std::string(code_.str());
  }

 private:
  std::unique_ptr<llvm::TargetMachine> machine_;
  llvm::SmallString<0> code_;
  llvm::raw_svector_ostream stream_{code_};
  llvm::legacy::PassManager passes_;
};

}  // namespace

const char* prepared_triple(ir::Target target) {
  static std::once_flag once;
  std::call_once(once, initialise_llvm);
  return ir::info(target).triple;
}

std::string run_backend(LLVMOpaqueModule* module, ir::Target target) {
  // An invalid module would end the process inside LLVM.
  std::string problems;
  llvm::raw_string_ostream report(problems);
  if (llvm::verifyModule(*llvm::unwrap(module), &report)) {
    throw ir::Error(ir::ErrorKind::internal, "generated invalid LLVM IR: " + problems);
  }
  // NVPTX's printer remembers the addresses of the last module's functions, which the next module may reuse.
  if (ir::info(target).runs_grids()) return Pipeline(target).run(*llvm::unwrap(module));
  thread_local std::map<ir::Target, Pipeline> pipelines;
  return pipelines.try_emplace(target, target).first->second.run(*llvm::unwrap(module));
}

}  // namespace fxfarm::kernels::codegen
