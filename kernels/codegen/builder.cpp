// The builder's functions, arguments, constants and memory. Its control flow is in control.cpp.
#include "kernels/codegen/builder.hpp"

#include <array>
#include <cstddef>
#include <utility>

#include "ir/error.hpp"
#include "kernels/codegen/llvm_state.hpp"
#include "kernels/codegen/machine.hpp"

namespace fxfarm::kernels::codegen {
namespace {

/// Bools lie in memory as bytes.
DType stored_as(DType dtype) { return dtype == DType::bool_ ? DType::uint8 : dtype; }

LLVMValueRef load_parameter_member(const Builder::State& state, LLVMValueRef base, std::size_t offset,
                                   LLVMTypeRef type) {
  LLVMBuilderRef ir = state.at_entry(state.kernel);
  LLVMValueRef bytes = LLVMConstInt(state.integer_type(64), offset, 0);
  return LLVMBuildLoad2(ir, type, LLVMBuildGEP2(ir, state.integer_type(8), base, &bytes, 1, ""), "");
}

LLVMValueRef add_constant(const Builder::State& state, LLVMValueRef contents, const std::string& name) {
  LLVMValueRef global = LLVMAddGlobal(state.module, LLVMTypeOf(contents), name.c_str());
  LLVMSetInitializer(global, contents);
  LLVMSetGlobalConstant(global, 1);
  LLVMSetLinkage(global, LLVMPrivateLinkage);
  return global;
}

LLVMValueRef zeros(const Builder::State& state, int bytes) {
  const std::string name = "zeros" + std::to_string(bytes);
  if (LLVMValueRef known = LLVMGetNamedGlobal(state.module, name.c_str())) return known;
  LLVMValueRef global = add_constant(state, LLVMConstNull(LLVMArrayType2(state.integer_type(8), bytes)), name);
  LLVMSetAlignment(global, ir::cache_line);
  return global;
}

void add_attribute(const Builder::State& state, std::string_view name, std::string_view value) {
  LLVMAddAttributeAtIndex(
      state.current.handle, LLVMAttributeFunctionIndex,
      LLVMCreateStringAttribute(state.context, name.data(), name.size(), value.data(), value.size()));
}

void add_attribute(const Builder::State& state, std::string_view name) {
  const unsigned kind = LLVMGetEnumAttributeKindForName(name.data(), name.size());
  LLVMAddAttributeAtIndex(state.current.handle, LLVMAttributeFunctionIndex,
                          LLVMCreateEnumAttribute(state.context, kind, 0));
}

}  // namespace

void require(bool condition, const char* rule) {
  if (!condition) throw ir::Error(ir::ErrorKind::internal, std::string("code generation broke a rule: ") + rule);
}

std::vector<LLVMValueRef> handles_of(const Values& values) {
  std::vector<LLVMValueRef> handles;
  for (const Value& value : values) handles.push_back(value.handle());
  return handles;
}

Builder::State::State(std::string name)
    : symbol(std::move(name)),
      context(LLVMContextCreate()),
      module(LLVMModuleCreateWithNameInContext("", context)),
      ir(LLVMCreateBuilderInContext(context)),
      entry_ir(LLVMCreateBuilderInContext(context)) {}

Builder::State::~State() {
  LLVMDisposeBuilder(entry_ir);
  LLVMDisposeBuilder(ir);
  LLVMDisposeModule(module);
  LLVMContextDispose(context);
}

LLVMTypeRef Builder::State::llvm_type(Type type) const {
  LLVMTypeRef element = nullptr;
  if (type.pointer) {
    element = pointer_type();
  } else if (type.dtype == DType::float32) {
    element = LLVMFloatTypeInContext(context);
  } else if (type.dtype == DType::float64) {
    element = LLVMDoubleTypeInContext(context);
  } else {
    element = integer_type(type.dtype == DType::bool_ ? 1 : 8 * ir::byte_size(type.dtype));
  }
  return type.lanes == 1 ? element : LLVMVectorType(element, type.lanes);
}

void Builder::State::start_function(const std::string& name, LLVMTypeRef type) {
  current = {.handle = LLVMAddFunction(module, name.c_str(), type)};
  add_attribute(*this, "nounwind");
  add_attribute(*this, "no-builtins", "");
  // Left alone, LLVM splits 512-bit vectors in two.
  add_attribute(*this, "prefer-vector-width", "512");
  add_attribute(*this, "min-legal-vector-width", "512");
  current.entry = new_block();
  LLVMBasicBlockRef body = new_block();
  LLVMPositionBuilderAtEnd(ir, current.entry);
  LLVMBuildBr(ir, body);
  LLVMPositionBuilderAtEnd(ir, body);
}

LLVMBuilderRef Builder::State::at_entry(const Function& function) const {
  LLVMPositionBuilderBefore(entry_ir, LLVMGetLastInstruction(function.entry));
  return entry_ir;
}

LLVMValueRef Builder::State::call_intrinsic(std::string_view name, std::vector<LLVMTypeRef> overloads,
                                            std::vector<LLVMValueRef> arguments) const {
  LLVMValueRef callee = LLVMGetIntrinsicDeclaration(module, LLVMLookupIntrinsicID(name.data(), name.size()),
                                                    overloads.data(), overloads.size());
  return LLVMBuildCall2(ir, LLVMGlobalGetValueType(callee), callee, arguments.data(), arguments.size(), "");
}

LLVMValueRef Builder::State::context_member(std::size_t offset, LLVMTypeRef type) const {
  return load_parameter_member(*this, LLVMGetParam(kernel.handle, context_parameter), offset, type);
}

Builder::Builder(ir::Target target, std::unique_ptr<State> state) : target_(target), state_(std::move(state)) {}

Builder::Builder(ir::Target target, const std::string& symbol) : Builder(target, std::make_unique<State>(symbol)) {
  State& state = *state_;
  std::array parameters{state.pointer_type(), state.pointer_type(), state.pointer_type()};
  state.start_function(symbol, LLVMFunctionType(state.integer_type(32), parameters.data(), parameters.size(), 0));
  state.kernel = state.current;
  state.buffer_array = LLVMGetParam(state.kernel.handle, buffers_parameter);
  state.scalar_array = LLVMGetParam(state.kernel.handle, scalars_parameter);
  state.status = LLVMBuildAlloca(state.at_entry(state.kernel), state.integer_type(32), "");
  LLVMBuildStore(state.ir, LLVMConstNull(state.integer_type(32)), state.status);
}

Builder::~Builder() = default;

ir::Bytes Builder::object() {
  LLVMBuildRet(state_->ir, LLVMBuildLoad2(state_->ir, state_->integer_type(32), state_->status, ""));
  // An entry that only hands its work on is much of a kernel's code, and next to none of its time.
  if (state_->current.delegates && !state_->current.has_loop) {
    add_attribute(*state_, "optnone");
    add_attribute(*state_, "noinline");
  }
  return {run_backend(state_->module, target_)};
}

Value Builder::buffer(int index, DType dtype) {
  return {*this,
          load_parameter_member(*state_, state_->buffer_array, index * sizeof(std::int64_t), state_->pointer_type()),
          {dtype, 1, true}};
}

Value Builder::scalar(int index) {
  LLVMValueRef& loaded = state_->scalars[index];
  if (loaded == nullptr) {
    loaded =
        load_parameter_member(*state_, state_->scalar_array, index * sizeof(std::int64_t), state_->integer_type(64));
  }
  return {*this, loaded, {DType::int64}};
}

Value Builder::threads() {
  return {*this, state_->context_member(offsetof(ir::KernelContext, threads), state_->integer_type(64)), {}};
}

Value Builder::has(ir::Extension extension) {
  if (ir::info(extension).target != target_) return constant(false, DType::bool_);
  LLVMValueRef all = state_->context_member(offsetof(ir::KernelContext, extensions), state_->integer_type(64));
  return ne(Value(*this, all, {}) & static_cast<int>(extension), 0);
}

void Builder::use(ir::Extension extension) { add_attribute(*state_, "target-features", ir::info(extension).feature); }

Value Builder::scratch(int area, DType dtype, const Value& elements) {
  require(area >= 0 && area < ir::scratch_areas, "there are few scratch areas");
  State& state = *state_;
  std::array parameters{state.integer_type(64), state.integer_type(64)};
  std::array arguments{constant(area).handle(), constant(elements * ir::byte_size(dtype)).handle()};
  LLVMValueRef callee = state.context_member(offsetof(ir::KernelContext, scratch), state.pointer_type());
  LLVMTypeRef type = LLVMFunctionType(state.pointer_type(), parameters.data(), parameters.size(), 0);
  return {*this, LLVMBuildCall2(state.ir, type, callee, arguments.data(), arguments.size(), ""), {dtype, 1, true}};
}

Value Builder::constant(const Value& literal, DType dtype, int lanes) {
  require(!literal.is_none(), "a value is set before it is used");
  if (!literal.is_literal()) {
    require(literal.dtype() == dtype, "values that meet have one dtype");
    return broadcast(literal, lanes);
  }
  LLVMTypeRef type = state_->llvm_type({dtype});
  const auto* real = std::get_if<double>(&literal.literal_);
  LLVMValueRef scalar = nullptr;
  if (dtype == DType::float32 || dtype == DType::float64) {
    scalar = LLVMConstReal(type, real != nullptr ? *real : static_cast<double>(*literal.constant()));
  } else {
    const bool zero = real != nullptr ? *real == 0 : literal.constant() == 0;
    require(zero || (real == nullptr && !ir::is_half(dtype)), "this literal needs a cast()");
    scalar = LLVMConstInt(type, literal.constant().value_or(0), 1);
  }
  return broadcast({*this, scalar, {dtype}}, lanes);
}

Value Builder::iota(DType dtype, int lanes) {
  if (lanes == 1) return constant(0, dtype);
  std::vector<LLVMValueRef> elements;
  for (int lane = 0; lane < lanes; ++lane) elements.push_back(constant(lane, dtype).handle());
  return {*this, LLVMConstVector(elements.data(), lanes), {dtype, lanes}};
}

Value Builder::first_lanes(const Value& count, int lanes) {
  return iota(DType::int32, lanes) < convert(constant(count), DType::int32);
}

Value Builder::address(const Value& pointer) {
  return {*this, LLVMBuildPtrToInt(state_->ir, pointer.handle(), state_->integer_type(64), ""), {}};
}

Value Builder::pointer(const Value& address, DType dtype) {
  return {
      *this, LLVMBuildIntToPtr(state_->ir, constant(address).handle(), state_->pointer_type(), ""), {dtype, 1, true}};
}

Value Builder::table(DType dtype, const Values& literals) {
  std::vector<LLVMValueRef> elements;
  for (const Value& literal : literals) elements.push_back(constant(literal, dtype).handle());
  LLVMValueRef contents = LLVMConstArray2(state_->llvm_type({dtype}), elements.data(), elements.size());
  return {*this, add_constant(*state_, contents, "table"), {dtype, 1, true}};
}

Value Builder::load(const Value& pointer, int lanes, const Value& mask) {
  require(pointer.type().pointer, "load takes a pointer");
  const bool gathers = pointer.lanes() > 1;
  if (gathers) lanes = pointer.lanes();
  if (pointer.dtype() == DType::bool_) return ne(load(reinterpret(pointer, DType::uint8), lanes, mask), 0);
  if (!mask.is_none() && mask.lanes() == 1 && (lanes == 1 || mask.constant() || gathers)) {
    return branch(
        mask, [&] { return Values{load(pointer, lanes)}; },
        [&] { return Values{constant(0, pointer.dtype(), lanes)}; })[0];
  }
  if (!mask.is_none() && mask.lanes() == 1) {
    // Choosing an address is cheaper than making a mask, and keeps the loop in one block.
    LLVMValueRef nothing = zeros(*state_, lanes * ir::byte_size(pointer.dtype()));
    return load({*this, LLVMBuildSelect(state_->ir, mask.handle(), pointer.handle(), nothing, ""), pointer.type()},
                lanes);
  }
  const Type type{pointer.dtype(), lanes};
  LLVMTypeRef loaded = state_->llvm_type(type);
  const int alignment = ir::byte_size(type.dtype);
  if (mask.is_none() && !gathers) {
    LLVMValueRef result = LLVMBuildLoad2(state_->ir, loaded, pointer.handle(), "");
    LLVMSetAlignment(result, alignment);
    return {*this, result, type};
  }
  const Value active = constant(mask.is_none() ? 1 : mask, DType::bool_, lanes);
  return {*this,
          state_->call_intrinsic(
              gathers ? "llvm.masked.gather" : "llvm.masked.load", {loaded, LLVMTypeOf(pointer.handle())},
              {pointer.handle(), constant(alignment, DType::int32).handle(), active.handle(), LLVMConstNull(loaded)}),
          type};
}

void Builder::store(const Value& pointer, const Value& value, const Value& mask) {
  require(pointer.type().pointer, "store takes a pointer");
  const bool scatters = pointer.lanes() > 1;
  const int lanes = std::max({pointer.lanes(), value.lanes(), mask.lanes()});
  if (!mask.is_none() && mask.lanes() == 1) return when(mask, [&] { store(pointer, value); });
  const Value stored = convert(constant(value, pointer.dtype(), lanes), stored_as(pointer.dtype()));
  const int alignment = ir::byte_size(pointer.dtype());
  if (mask.is_none() && !scatters) {
    return LLVMSetAlignment(LLVMBuildStore(state_->ir, stored.handle(), pointer.handle()), alignment);
  }
  const Value active = constant(mask.is_none() ? 1 : mask, DType::bool_, lanes);
  state_->call_intrinsic(
      scatters ? "llvm.masked.scatter" : "llvm.masked.store",
      {LLVMTypeOf(stored.handle()), LLVMTypeOf(pointer.handle())},
      {stored.handle(), pointer.handle(), constant(alignment, DType::int32).handle(), active.handle()});
}

Value Builder::add_atomically(const Value& pointer, const Value& scalar) {
  const LLVMAtomicRMWBinOp op = ir::is_floating(pointer.dtype()) ? LLVMAtomicRMWBinOpFAdd : LLVMAtomicRMWBinOpAdd;
  return {*this,
          LLVMBuildAtomicRMW(state_->ir, op, pointer.handle(), constant(scalar, pointer.dtype()).handle(),
                             LLVMAtomicOrderingMonotonic, 0),
          {pointer.dtype()}};
}

void Builder::prefetch(const Value& pointer, Cache level) {
  const auto flag = [&](int value) { return constant(value, DType::int32).handle(); };
  state_->call_intrinsic("llvm.prefetch", {state_->pointer_type()},
                         {pointer.handle(), /*write=*/flag(0), flag(static_cast<int>(level)), /*data=*/flag(1)});
}

Value Builder::stack(DType dtype, std::int64_t elements) {
  LLVMTypeRef array = LLVMArrayType2(state_->llvm_type({stored_as(dtype)}), elements);
  LLVMValueRef slot = LLVMBuildAlloca(state_->at_entry(state_->current), array, "");
  LLVMSetAlignment(slot, ir::cache_line);
  return {*this, slot, {dtype, 1, true}};
}

Value Builder::words(const Values& values) {
  const Value array = stack(DType::int64, std::ssize(values));
  for (std::size_t i = 0; i < values.size(); ++i) store(array + i, values[i]);
  return array;
}

Value Builder::intrinsic(const std::string& name, Type result, const Values& arguments) {
  require(LLVMLookupIntrinsicID(name.data(), name.size()) != 0, "LLVM knows each intrinsic");
  std::vector<LLVMValueRef> handles;
  std::vector<LLVMTypeRef> types;
  for (const Value& argument : arguments) {
    handles.push_back((argument.is_literal() ? constant(argument, DType::int32) : argument).handle());
    if (argument.dtype() == DType::bfloat16) {
      LLVMTypeRef halves = LLVMVectorType(LLVMBFloatTypeInContext(state_->context), argument.lanes());
      handles.back() = LLVMBuildBitCast(state_->ir, handles.back(), halves, "");
    }
    types.push_back(LLVMTypeOf(handles.back()));
  }
  LLVMTypeRef type = LLVMFunctionType(state_->llvm_type(result), types.data(), types.size(), 0);
  LLVMValueRef callee = LLVMGetNamedFunction(state_->module, name.c_str());
  if (callee == nullptr) callee = LLVMAddFunction(state_->module, name.c_str(), type);
  return {*this, LLVMBuildCall2(state_->ir, type, callee, handles.data(), handles.size(), ""), result};
}

}  // namespace fxfarm::kernels::codegen
