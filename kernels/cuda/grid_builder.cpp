#include "kernels/cuda/grid_builder.hpp"

#include <algorithm>
#include <array>

#include "ir/loops/grids.hpp"
#include "kernels/codegen/llvm_state.hpp"
#include "kernels/codegen/machine.hpp"
#include "kernels/codegen/prims.hpp"

namespace fxfarm::kernels::cuda {
namespace {

using State = codegen::Builder::State;

// As NVPTX numbers them.
constexpr unsigned global_space = 1;
constexpr unsigned shared_space = 3;
constexpr unsigned kernel_convention = 71;

LLVMMetadataRef node_of(const State& state, std::span<LLVMMetadataRef> parts) {
  return LLVMMDNodeInContext2(state.context, parts.data(), parts.size());
}

void start_entry(State& state, int words) {
  LLVMTypeRef parameter = state.pointer_type();
  state.start_function(state.symbol, LLVMFunctionType(LLVMVoidTypeInContext(state.context), &parameter, 1, 0));
  state.kernel = state.current;
  LLVMValueRef entry = state.kernel.handle;
  LLVMSetFunctionCallConv(entry, kernel_convention);

  constexpr std::string_view by_value = "byval";
  LLVMAddAttributeAtIndex(
      entry, 1,
      LLVMCreateTypeAttribute(state.context, LLVMGetEnumAttributeKindForName(by_value.data(), by_value.size()),
                              LLVMArrayType2(state.integer_type(64), words)));
  LLVMSetParamAlignment(LLVMGetParam(entry, 0), sizeof(std::int64_t));

  const auto annotate = [&](std::string_view name, std::int64_t value) {
    std::array parts{LLVMValueAsMetadata(entry), LLVMMDStringInContext2(state.context, name.data(), name.size()),
                     LLVMValueAsMetadata(LLVMConstInt(state.integer_type(32), value, 0))};
    LLVMAddNamedMetadataOperand(state.module, "nvvm.annotations",
                                LLVMMetadataAsValue(state.context, node_of(state, parts)));
  };
  // The driver then leaves each thread few enough registers for a whole block, and does not spill to fit more blocks.
  annotate("maxntidx", ir::threads_in_block);
  annotate("minctasm", 1);
}

/// The pointer that an address was computed from. A masked load chooses between one and a row of zeros.
LLVMValueRef origin_of(LLVMValueRef address) {
  if (LLVMIsAGetElementPtrInst(address) != nullptr) return origin_of(LLVMGetOperand(address, 0));
  return LLVMIsASelectInst(address) != nullptr ? origin_of(LLVMGetOperand(address, 1)) : address;
}

unsigned bytes_of_vector(LLVMTypeRef vector) {
  LLVMTypeRef element = LLVMGetElementType(vector);
  const LLVMTypeKind kind = LLVMGetTypeKind(element);
  const unsigned bits = kind == LLVMIntegerTypeKind ? LLVMGetIntTypeWidth(element)
                        : kind == LLVMFloatTypeKind ? 32
                                                    : 64;
  return LLVMGetVectorSize(vector) * bits / 8;
}

/// LLVM's comments number the calls of a whole process, so a kernel's bytes would depend on what was built before it.
std::string without_call_numbers(std::string ptx) {
  constexpr std::string_view comment = " // callseq ";
  for (std::size_t at = 0; (at = ptx.find(comment, at)) != std::string::npos;) ptx.erase(at, ptx.find('\n', at) - at);
  return ptx;
}

}  // namespace

GridBuilder::GridBuilder(ir::Target target, const std::string& name, const ir::Kernel& kernel, int calls)
    : Builder(target, std::make_unique<State>(name)) {
  State& s = state();
  start_entry(s, words_of(kernel) * calls);
  LLVMPositionBuilderBefore(s.ir, LLVMGetLastInstruction(s.kernel.entry));
  Value words(*this, LLVMGetParam(s.kernel.handle, 0), {DType::int64, 1, true});
  if (calls > 1) words = words + special_register("ctaid.y") * words_of(kernel);
  s.buffer_array = words.handle();
  s.scalar_array = (words + kernel.buffers.size()).handle();
  LLVMPositionBuilderAtEnd(s.ir, LLVMGetLastBasicBlock(s.kernel.handle));

  for (int k = 0; const ir::KernelBuffer& described : kernel.buffers) {
    if (described.on_host) {
      const Value copy = stack(DType::int64, 1);
      store(copy, load(words + k));
      buffers_.push_back(reinterpret(copy, described.dtype));
    } else {
      buffers_.push_back(in_global_memory(buffer(k, described.dtype)));
      is_read_only_[buffers_.back().handle()] = !described.written;
    }
    ++k;
  }
  scratch_ = in_global_memory(buffer(words_of(kernel) - 1, DType::uint8));
  is_read_only_[scratch_.handle()] = false;
}

/// LLVM follows the casts, and makes each access one to global memory.
Value GridBuilder::in_global_memory(const Value& pointer) {
  const State& s = state();
  LLVMValueRef global =
      LLVMBuildAddrSpaceCast(s.ir, pointer.handle(), LLVMPointerTypeInContext(s.context, global_space), "");
  return {*this, LLVMBuildAddrSpaceCast(s.ir, global, s.pointer_type(), ""), pointer.type()};
}

Value GridBuilder::special_register(const char* name) {
  return intrinsic(std::string("llvm.nvvm.read.ptx.sreg.") + name, {DType::uint32}, {});
}

Value GridBuilder::thread() { return special_register("tid.x") & (ir::threads_in_block - 1); }

void GridBuilder::each_block(const Value& count, const std::function<void(const Value&)>& body) {
  const Value first = convert(special_register("ctaid.x"), DType::int64);
  loop(first, count, convert(special_register("nctaid.x"), DType::int64), body);
}

void GridBuilder::barrier() { state().call_intrinsic("llvm.nvvm.barrier0", {}, {}); }

Value GridBuilder::from_neighbour(const Value& value, int distance) {
  Value result = value;
  if (value.lanes() > 1) {
    for (int lane = 0; lane < value.lanes(); ++lane)
      result = insert(result, lane, from_neighbour(extract(value, lane), distance));
    return result;
  }
  constexpr int all_threads = -1;
  const auto shuffle = [&](const Value& word) {
    return intrinsic("llvm.nvvm.shfl.sync.bfly.i32", {DType::uint32}, {all_threads, word, distance, warp_threads - 1});
  };
  const int bytes = ir::byte_size(value.dtype());
  if (bytes < 4) return convert(shuffle(convert(value, DType::uint32)), value.dtype());
  if (bytes == 4) return reinterpret(shuffle(reinterpret(value, DType::uint32)), value.dtype());
  return reinterpret(from_neighbour(reinterpret(value, DType::uint32), distance), value.dtype());
}

Value GridBuilder::update_half(const std::string& operation, const Value& pointer, const Values& operands) {
  const State& s = state();
  std::vector<LLVMValueRef> arguments{pointer.handle()};
  std::vector<LLVMTypeRef> types{s.pointer_type()};
  std::string text = "atom." + operation + " $0, [$1]", constraints = "=h,l";
  for (const Value& operand : operands) {
    arguments.push_back(operand.handle());
    types.push_back(s.integer_type(16));
    text += ", $" + std::to_string(arguments.size());
    constraints += ",h";
  }
  text += ";";
  constraints += ",~{memory}";
  LLVMTypeRef type = LLVMFunctionType(s.integer_type(16), types.data(), types.size(), 0);
  LLVMValueRef code =
      LLVMGetInlineAsm(type, text.data(), text.size(), constraints.data(), constraints.size(),
                       /*HasSideEffects=*/1, /*IsAlignStack=*/0, LLVMInlineAsmDialectATT, /*CanThrow=*/0);
  return {*this, LLVMBuildCall2(s.ir, type, code, arguments.data(), arguments.size(), ""), {operands[0].dtype()}};
}

Value GridBuilder::add_atomically(const Value& pointer, const Value& scalar) {
  constexpr int capability_that_adds_bfloat16 = 90;
  const DType dtype = pointer.dtype();
  if (!ir::is_half(dtype)) return Builder::add_atomically(pointer, scalar);
  if (dtype == DType::float16) return update_half("add.noftz.f16", pointer, {scalar});
  if (can().capability >= capability_that_adds_bfloat16) return update_half("add.noftz.bf16", pointer, {scalar});
  // It guesses the bits that the element holds, until a guess is right.
  const Value term = codegen::cast(scalar, DType::float32);
  const auto attempt = [&](const Value& guess) {
    const Value sum = codegen::cast(codegen::cast(reinterpret(guess, dtype), DType::float32) + term, dtype);
    return Values{guess, update_half("cas.b16", pointer, {guess, reinterpret(sum, DType::uint16)})};
  };
  const Values last = repeat(
      attempt(constant(0, DType::uint16)), [](const Values& bits) { return ne(bits[0], bits[1]); },
      [&](const Values& bits) { return attempt(bits[1]); });
  return reinterpret(last[1], dtype);
}

Value GridBuilder::shared_memory(std::int64_t bytes) {
  const State& s = state();
  if (shared_ == nullptr) shared_ = LLVMAddGlobalInAddressSpace(s.module, s.integer_type(8), "", shared_space);
  shared_bytes_ = std::max(shared_bytes_, bytes);
  return {*this, LLVMConstAddrSpaceCast(shared_, s.pointer_type()), {DType::uint8, 1, true}};
}

/// As eager's kernels do, it stops the grid with an error that the next wait for the GPU reports. They let a division
/// by zero pass.
void GridBuilder::fail(ir::KernelFailure failure) {
  if (failure != ir::index_out_of_range) return;
  const State& s = state();
  const auto text = [&](const char* name, const char* contents) {
    LLVMValueRef known = LLVMGetNamedGlobal(s.module, name);
    return known != nullptr ? known : LLVMBuildGlobalString(s.ir, contents, name);
  };
  LLVMValueRef place = text("place", "fxfarm");
  std::array arguments{text("message", "index out of bounds"), place, constant(0, DType::int32).handle(), place,
                       constant(sizeof(char)).handle()};
  std::array<LLVMTypeRef, arguments.size()> types{};
  std::ranges::transform(arguments, types.begin(), LLVMTypeOf);
  LLVMTypeRef type = LLVMFunctionType(LLVMVoidTypeInContext(s.context), types.data(), types.size(), 0);
  LLVMValueRef callee = LLVMGetNamedFunction(s.module, "__assertfail");
  if (callee == nullptr) callee = LLVMAddFunction(s.module, "__assertfail", type);
  LLVMBuildCall2(s.ir, type, callee, arguments.data(), arguments.size(), "");
}

/// Without its alignment a vector would be moved by elements. A load of what no thread writes may pass earlier stores.
void GridBuilder::describe_accesses() {
  const State& s = state();
  constexpr std::string_view invariant = "invariant.load";
  const unsigned invariant_kind = LLVMGetMDKindIDInContext(s.context, invariant.data(), invariant.size());
  for (auto* block = LLVMGetFirstBasicBlock(s.kernel.handle); block != nullptr; block = LLVMGetNextBasicBlock(block)) {
    for (auto* access = LLVMGetFirstInstruction(block); access != nullptr; access = LLVMGetNextInstruction(access)) {
      const bool loads = LLVMIsALoadInst(access) != nullptr;
      if (!loads && LLVMIsAStoreInst(access) == nullptr) continue;
      const auto memory = is_read_only_.find(origin_of(LLVMGetOperand(access, loads ? 0 : 1)));
      if (memory == is_read_only_.end()) continue;
      LLVMTypeRef moved = LLVMTypeOf(loads ? access : LLVMGetOperand(access, 0));
      if (LLVMGetTypeKind(moved) == LLVMVectorTypeKind) {
        LLVMSetAlignment(access, std::min<unsigned>(bytes_of_vector(moved), access_bytes));
      }
      if (memory->second) LLVMSetMetadata(access, invariant_kind, LLVMMetadataAsValue(s.context, node_of(s, {})));
    }
  }
}

void GridBuilder::define_shared_memory() {
  const State& s = state();
  LLVMTypeRef type = LLVMArrayType2(s.integer_type(8), shared_bytes_);
  LLVMValueRef sized = LLVMAddGlobalInAddressSpace(s.module, type, "shared", shared_space);
  LLVMSetInitializer(sized, LLVMGetUndef(type));
  LLVMSetLinkage(sized, LLVMInternalLinkage);
  LLVMSetAlignment(sized, access_bytes);
  LLVMReplaceAllUsesWith(shared_, sized);
  LLVMDeleteGlobal(shared_);
}

std::string GridBuilder::ptx() {
  const State& s = state();
  LLVMBuildRetVoid(s.ir);
  describe_accesses();
  if (shared_ != nullptr) define_shared_memory();
  // The entries of a library may be one module.
  int globals = 0;
  for (auto* global = LLVMGetFirstGlobal(s.module); global != nullptr; global = LLVMGetNextGlobal(global)) {
    const std::string name = s.symbol + "_data" + std::to_string(globals++);
    LLVMSetValueName2(global, name.data(), name.size());
  }
  const std::string module = without_call_numbers(codegen::run_backend(s.module, target()));
  constexpr std::string_view end_of_header = ".address_size 64\n";
  return std::string(ir::entry_mark) + s.symbol + module.substr(module.find(end_of_header) + end_of_header.size());
}

}  // namespace fxfarm::kernels::cuda
