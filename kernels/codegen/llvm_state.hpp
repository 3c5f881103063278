// What the files that implement `Builder` and `Value` share. They use LLVM's C interface, whose headers are small.
#pragma once

#include <llvm-c/Core.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/codegen/builder.hpp"

namespace fxfarm::kernels::codegen {

enum KernelParameter : unsigned { buffers_parameter, scalars_parameter, context_parameter };

struct Function {
  LLVMValueRef handle = nullptr;
  /// Holds stack slots and loads of arguments, so that they are valid everywhere.
  LLVMBasicBlockRef entry = nullptr;
  bool has_loop = false;
  /// It hands work to threads or to a routine.
  bool delegates = false;
};

struct Subroutine {
  LLVMValueRef handle = nullptr;
  std::vector<Type> results;
};

struct Builder::State {
  explicit State(std::string name);
  ~State();
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  LLVMTypeRef llvm_type(Type type) const;
  LLVMTypeRef pointer_type() const { return LLVMPointerTypeInContext(context, 0); }
  LLVMTypeRef integer_type(unsigned bits) const { return LLVMIntTypeInContext(context, bits); }

  /// Adds a function, makes it the current one, and moves into its body.
  void start_function(const std::string& name, LLVMTypeRef type);
  /// A builder placed at the end of the entry block of `function`.
  LLVMBuilderRef at_entry(const Function& function) const;
  LLVMBasicBlockRef new_block() const { return LLVMAppendBasicBlockInContext(context, current.handle, ""); }
  /// Calls an intrinsic whose name leaves out the types in `overloads`.
  LLVMValueRef call_intrinsic(std::string_view name, std::vector<LLVMTypeRef> overloads,
                              std::vector<LLVMValueRef> arguments) const;
  /// Loads the member at `offset` of the `ir::KernelContext`.
  LLVMValueRef context_member(std::size_t offset, LLVMTypeRef type) const;

  std::string symbol;
  LLVMContextRef context;
  LLVMModuleRef module;
  LLVMBuilderRef ir;
  LLVMBuilderRef entry_ir;
  Function kernel;
  Function current;
  /// The arrays of the kernel's arguments.
  LLVMValueRef buffer_array = nullptr;
  LLVMValueRef scalar_array = nullptr;
  /// The kernel's result, in its frame.
  LLVMValueRef status = nullptr;
  /// Each is loaded once. Copies would reach a closure one by one, where LLVM could no longer tell that they are equal.
  std::map<int, LLVMValueRef> scalars;
  /// For a bfloat16 that was computed, the float32 of the same value. A chain of ops then never packs and unpacks it.
  std::map<LLVMValueRef, Value> widened;
  std::map<std::string, Subroutine> subroutines;
};

/// Throws an `internal` error: an emitter has misused the builder.
void require(bool condition, const char* rule);

std::vector<LLVMValueRef> handles_of(const Values& values);

}  // namespace fxfarm::kernels::codegen
