// Builds the entry of one grid: a thread's place in it, its arguments, and what the threads of a block share.
#pragma once

#include <map>

#include "ir/loops/kernel.hpp"
#include "kernels/codegen/builder.hpp"

namespace fxfarm::kernels::cuda {

using codegen::Value, codegen::Values, ir::DType;

inline constexpr int warp_threads = 32;
/// The most that a thread loads or stores with one instruction.
inline constexpr int access_bytes = 16;

/// The 64-bit words of one call's arguments.
inline int words_of(const ir::Kernel& kernel) { return static_cast<int>(kernel.buffers.size()) + kernel.scalars + 1; }

class GridBuilder final : public codegen::Builder {
 public:
  /// `calls` is that of the `ir::KernelForm`.
  GridBuilder(ir::Target target, const std::string& name, const ir::Kernel& kernel, int calls);

  /// Ends the entry, and gives its part of a library. Each vector in a buffer or in the scratch memory must be aligned
  /// to its size, or to `access_bytes`.
  std::string ptx();

  const Values& buffers() const { return buffers_; }
  /// A pointer to bytes.
  const Value& scratch_memory() const { return scratch_; }
  /// A pointer to the start of the block's shared memory, of which at least `bytes` exist. All callers get the same, so
  /// each must end with a `barrier`.
  Value shared_memory(std::int64_t bytes);

  /// In its block, as a uint32.
  Value thread();
  /// Runs `body` for each int64 below `count`, each in one block.
  void each_block(const Value& count, const std::function<void(const Value& block)>& body);
  /// All threads of the block must reach it.
  void barrier();
  /// The value of the thread whose number differs in the bits of `distance`. All threads of the warp must reach it.
  Value from_neighbour(const Value& value, int distance);

  /// It takes half types too.
  Value add_atomically(const Value& pointer, const Value& scalar) override;

 private:
  void fail(ir::KernelFailure failure) override;
  /// An `atom` on 16 bits, for which LLVM would touch 32, and so pass the end of a tensor.
  Value update_half(const std::string& operation, const Value& pointer, const Values& operands);
  Value special_register(const char* name);
  Value in_global_memory(const Value& pointer);
  void describe_accesses();
  void define_shared_memory();

  Values buffers_;
  Value scratch_;
  /// By the handle of a pointer into global memory: whether the grid leaves that memory as it is.
  std::map<LLVMOpaqueValue*, bool> is_read_only_;
  LLVMOpaqueValue* shared_ = nullptr;
  std::int64_t shared_bytes_ = 0;
};

}  // namespace fxfarm::kernels::cuda
