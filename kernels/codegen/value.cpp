#include "kernels/codegen/value.hpp"

#include <algorithm>
#include <numeric>

#include "kernels/codegen/llvm_state.hpp"

namespace fxfarm::kernels::codegen {
namespace {

bool is_unsigned(DType dtype) {
  return dtype == DType::bool_ || dtype == DType::uint8 || dtype == DType::uint16 || dtype == DType::uint32 ||
         dtype == DType::uint64;
}

template <class T>
T by_dtype(DType dtype, T if_floating, T if_signed, T if_unsigned) {
  require(!ir::is_half(dtype), "half types are computed in float32");
  if (ir::is_floating(dtype)) return if_floating;
  return is_unsigned(dtype) ? if_unsigned : if_signed;
}

Builder::State& state_of(const Value& value) { return value.builder().state(); }

/// The operands with one type. That is the type of those that are no literal, with the most lanes that any has.
Values unify(Values operands) {
  const auto typed = std::ranges::find_if(operands, [](const Value& value) { return !value.is_literal(); });
  require(typed != operands.end(), "an operation needs an operand that is no literal");
  Builder& builder = typed->builder();
  const DType dtype = typed->dtype();
  const int lanes = std::ranges::max(operands, {}, &Value::lanes).lanes();
  for (Value& operand : operands) operand = builder.constant(operand, dtype, lanes);
  return operands;
}

Value binary(const Value& a, const Value& b, LLVMOpcode if_floating, LLVMOpcode if_signed, LLVMOpcode if_unsigned) {
  const Values both = unify({a, b});
  const LLVMOpcode opcode = by_dtype(both[0].dtype(), if_floating, if_signed, if_unsigned);
  return {both[0].builder(), LLVMBuildBinOp(state_of(both[0]).ir, opcode, both[0].handle(), both[1].handle(), ""),
          both[0].type()};
}

Value bitwise(const Value& a, const Value& b, LLVMOpcode if_signed, LLVMOpcode if_unsigned) {
  require(!ir::is_floating(a.dtype()) && !ir::is_floating(b.dtype()), "this operation takes integers");
  return binary(a, b, if_signed, if_signed, if_unsigned);
}

Value compare(const Value& a, const Value& b, LLVMRealPredicate if_floating, LLVMIntPredicate if_signed,
              LLVMIntPredicate if_unsigned) {
  const Values both = unify({a, b});
  const DType dtype = both[0].dtype();
  LLVMBuilderRef ir = state_of(both[0]).ir;
  const LLVMIntPredicate predicate = by_dtype(dtype, if_signed, if_signed, if_unsigned);
  LLVMValueRef result = ir::is_floating(dtype) ? LLVMBuildFCmp(ir, if_floating, both[0].handle(), both[1].handle(), "")
                                               : LLVMBuildICmp(ir, predicate, both[0].handle(), both[1].handle(), "");
  return {both[0].builder(), result, {DType::bool_, both[0].lanes()}};
}

Value floating_intrinsic(std::string_view name, const Values& operands) {
  const Values all = unify(operands);
  require(by_dtype(all[0].dtype(), true, false, false), "this operation takes float32 or float64");
  auto& state = state_of(all[0]);
  return {all[0].builder(), state.call_intrinsic(name, {state.llvm_type(all[0].type())}, handles_of(all)),
          all[0].type()};
}

Value advance(const Value& pointer, const Value& offset) {
  if (offset.constant() == 0) return pointer;
  auto& state = state_of(pointer);
  LLVMValueRef index = (offset.is_literal() ? pointer.builder().constant(offset) : offset).handle();
  LLVMTypeRef element = state.integer_type(8 * ir::byte_size(pointer.dtype()));
  return {pointer.builder(),
          LLVMBuildGEP2(state.ir, element, pointer.handle(), &index, 1, ""),
          {pointer.dtype(), std::max(pointer.lanes(), offset.lanes()), true}};
}

bool both_integer_literals(const Value& a, const Value& b) {
  return a.is_literal() && b.is_literal() && a.constant() && b.constant();
}

/// Whether `a` is the integer `identity` of an operation whose other operand, `b`, can stand for its result.
bool is_identity(const Value& a, std::int64_t identity, const Value& b) {
  return a.constant() == identity && !b.is_literal() && !ir::is_floating(b.dtype());
}

LLVMOpcode conversion(DType from, DType to) {
  const bool widens = from == DType::bool_ || ir::byte_size(to) > ir::byte_size(from);
  if (ir::is_floating(from)) return by_dtype(to, widens ? LLVMFPExt : LLVMFPTrunc, LLVMFPToSI, LLVMFPToUI);
  if (ir::is_floating(to)) return is_unsigned(from) ? LLVMUIToFP : LLVMSIToFP;
  if (widens) return is_unsigned(from) ? LLVMZExt : LLVMSExt;
  return ir::byte_size(to) == ir::byte_size(from) ? LLVMBitCast : LLVMTrunc;
}

/// Between the bits of a float16 and a float32.
Value convert_float16(const Value& a, DType dtype) {
  auto& state = state_of(a);
  LLVMTypeRef half = LLVMHalfTypeInContext(state.context);
  if (a.lanes() > 1) half = LLVMVectorType(half, a.lanes());
  const Type type{dtype, a.lanes()};
  LLVMValueRef result =
      dtype == DType::float32
          ? LLVMBuildFPExt(state.ir, LLVMBuildBitCast(state.ir, a.handle(), half, ""), state.llvm_type(type), "")
          : LLVMBuildBitCast(state.ir, LLVMBuildFPTrunc(state.ir, a.handle(), half, ""), state.llvm_type(type), "");
  return {a.builder(), result, type};
}

}  // namespace

std::optional<std::int64_t> Value::constant() const {
  if (const auto* integer = std::get_if<std::int64_t>(&literal_)) return *integer;
  if (handle_ == nullptr || LLVMIsAConstantInt(handle_) == nullptr || ir::is_half(dtype())) return std::nullopt;
  return is_unsigned(dtype()) ? static_cast<std::int64_t>(LLVMConstIntGetZExtValue(handle_))
                              : LLVMConstIntGetSExtValue(handle_);
}

Builder& Value::builder() const {
  require(builder_ != nullptr, "an operation needs an operand that is no literal");
  return *builder_;
}

Value operator+(const Value& a, const Value& b) {
  if (a.type().pointer) return advance(a, b);
  if (both_integer_literals(a, b)) return *a.constant() + *b.constant();
  if (is_identity(a, 0, b)) return b;
  if (is_identity(b, 0, a)) return a;
  return binary(a, b, LLVMFAdd, LLVMAdd, LLVMAdd);
}

Value operator-(const Value& a, const Value& b) {
  if (a.type().pointer) return advance(a, 0 - b);
  if (both_integer_literals(a, b)) return *a.constant() - *b.constant();
  if (is_identity(b, 0, a)) return a;
  return binary(a, b, LLVMFSub, LLVMSub, LLVMSub);
}

Value operator*(const Value& a, const Value& b) {
  if (both_integer_literals(a, b)) return *a.constant() * *b.constant();
  if (is_identity(a, 1, b)) return b;
  if (is_identity(b, 1, a)) return a;
  return binary(a, b, LLVMFMul, LLVMMul, LLVMMul);
}

Value operator/(const Value& a, const Value& b) {
  return is_identity(b, 1, a) ? a : binary(a, b, LLVMFDiv, LLVMSDiv, LLVMUDiv);
}

Value operator%(const Value& a, const Value& b) { return bitwise(a, b, LLVMSRem, LLVMURem); }
Value operator&(const Value& a, const Value& b) { return bitwise(a, b, LLVMAnd, LLVMAnd); }
Value operator|(const Value& a, const Value& b) { return bitwise(a, b, LLVMOr, LLVMOr); }
Value operator^(const Value& a, const Value& b) { return bitwise(a, b, LLVMXor, LLVMXor); }
Value operator<<(const Value& a, const Value& b) { return bitwise(a, b, LLVMShl, LLVMShl); }
Value operator>>(const Value& a, const Value& b) { return bitwise(a, b, LLVMAShr, LLVMLShr); }
Value operator~(const Value& a) { return a ^ -1; }

Value operator-(const Value& a) {
  if (!by_dtype(a.dtype(), true, false, false)) return 0 - a;
  return {a.builder(), LLVMBuildFNeg(state_of(a).ir, a.handle(), ""), a.type()};
}

Value eq(const Value& a, const Value& b) { return compare(a, b, LLVMRealOEQ, LLVMIntEQ, LLVMIntEQ); }
Value ne(const Value& a, const Value& b) { return compare(a, b, LLVMRealUNE, LLVMIntNE, LLVMIntNE); }
Value operator<(const Value& a, const Value& b) { return compare(a, b, LLVMRealOLT, LLVMIntSLT, LLVMIntULT); }
Value operator<=(const Value& a, const Value& b) { return compare(a, b, LLVMRealOLE, LLVMIntSLE, LLVMIntULE); }
Value operator>(const Value& a, const Value& b) { return compare(a, b, LLVMRealOGT, LLVMIntSGT, LLVMIntUGT); }
Value operator>=(const Value& a, const Value& b) { return compare(a, b, LLVMRealOGE, LLVMIntSGE, LLVMIntUGE); }
Value is_nan(const Value& a) { return compare(a, a, LLVMRealUNO, LLVMIntNE, LLVMIntNE); }

Value select(const Value& condition, const Value& then, const Value& otherwise) {
  require(condition.dtype() == DType::bool_, "a condition is a bool");
  Builder& builder = condition.builder();
  const bool untyped = then.is_literal() && otherwise.is_literal();
  const Values both = unify({untyped ? builder.constant(then, then.dtype()) : then, otherwise});
  const int lanes = std::max(condition.lanes(), both[0].lanes());
  if (const auto known = condition.constant()) return both[*known != 0 ? 0 : 1];
  const Value first = broadcast(both[0], lanes);
  const Value second = broadcast(both[1], lanes);
  return {builder, LLVMBuildSelect(builder.state().ir, condition.handle(), first.handle(), second.handle(), ""),
          first.type()};
}

Value min(const Value& a, const Value& b) {
  if (both_integer_literals(a, b)) return std::min(*a.constant(), *b.constant());
  const Values both = unify({a, b});
  return select(both[0] < both[1], both[0], both[1]);
}

Value max(const Value& a, const Value& b) {
  if (both_integer_literals(a, b)) return std::max(*a.constant(), *b.constant());
  const Values both = unify({a, b});
  return select(both[0] > both[1], both[0], both[1]);
}

Value fma(const Value& a, const Value& b, const Value& c) {
  const Values all = unify({a, b, c});
  if (ir::is_floating(all[0].dtype()) && all[0].builder().can().fma) return floating_intrinsic("llvm.fma", all);
  const Value product = all[0] * all[1];
  return product + all[2];
}

Value abs(const Value& a) {
  if (ir::is_floating(a.dtype())) return floating_intrinsic("llvm.fabs", {a});
  return is_unsigned(a.dtype()) ? a : max(a, -a);
}

Value sqrt(const Value& a) { return floating_intrinsic("llvm.sqrt", {a}); }
Value floor(const Value& a) { return floating_intrinsic("llvm.floor", {a}); }
Value ceil(const Value& a) { return floating_intrinsic("llvm.ceil", {a}); }
Value trunc(const Value& a) { return floating_intrinsic("llvm.trunc", {a}); }
Value round(const Value& a) { return floating_intrinsic("llvm.roundeven", {a}); }
Value copysign(const Value& magnitude, const Value& sign) {
  return floating_intrinsic("llvm.copysign", {magnitude, sign});
}

Value convert(const Value& a, DType dtype) {
  if (a.dtype() == dtype) return a;
  if (dtype == DType::bool_) return ne(a, 0);
  // NVPTX folds the widening of a vector into its load, and for some types then drops it or crashes.
  if (a.lanes() > 1 && a.builder().can().runs_grids() && ir::byte_size(dtype) > ir::byte_size(a.dtype())) {
    Value wide = a.builder().constant(0, dtype, a.lanes());
    for (int lane = 0; lane < a.lanes(); ++lane) wide = insert(wide, lane, convert(extract(a, lane), dtype));
    return wide;
  }
  if (ir::is_half(a.dtype()) || ir::is_half(dtype)) {
    require(std::min(a.dtype(), dtype) == DType::float32 && std::max(a.dtype(), dtype) == DType::float16 &&
                a.builder().can().convert_float16,
            "half types are converted by cast()");
    return convert_float16(a, dtype);
  }
  auto& state = state_of(a);
  const Type type{dtype, a.lanes()};
  LLVMValueRef result = LLVMBuildCast(state.ir, conversion(a.dtype(), dtype), a.handle(), state.llvm_type(type), "");
  // To LLVM, a float that does not fit gives poison, which would spread to everything that uses it.
  if (ir::is_floating(a.dtype()) && !ir::is_floating(dtype)) result = LLVMBuildFreeze(state.ir, result, "");
  return {a.builder(), result, type};
}

Value reinterpret(const Value& a, DType dtype) {
  if (a.type().pointer) return {a.builder(), a.handle(), {dtype, a.lanes(), true}};
  const int bytes = a.lanes() * ir::byte_size(a.dtype());
  require(bytes % ir::byte_size(dtype) == 0 && a.dtype() != DType::bool_ && dtype != DType::bool_,
          "reinterpret keeps the number of bits");
  auto& state = state_of(a);
  const Type type{dtype, bytes / ir::byte_size(dtype)};
  return {a.builder(), LLVMBuildBitCast(state.ir, a.handle(), state.llvm_type(type), ""), type};
}

Value broadcast(const Value& a, int lanes) {
  if (a.lanes() == lanes) return a;
  require(a.lanes() == 1, "vectors that meet have the same number of lanes");
  const Type type{a.dtype(), lanes, a.type().pointer};
  if (LLVMIsConstant(a.handle()) != 0) {
    std::vector<LLVMValueRef> copies(lanes, a.handle());
    return {a.builder(), LLVMConstVector(copies.data(), lanes), type};
  }
  const Value unset(a.builder(), LLVMGetPoison(state_of(a).llvm_type(type)), type);
  return permute(insert(unset, 0, a), unset, std::vector<int>(lanes, 0));
}

Value extract(const Value& vector, const Value& lane) {
  if (vector.lanes() == 1) return vector;
  Builder& builder = vector.builder();
  return {builder,
          LLVMBuildExtractElement(builder.state().ir, vector.handle(), builder.constant(lane).handle(), ""),
          {vector.dtype(), 1, vector.type().pointer}};
}

Value insert(const Value& vector, const Value& lane, const Value& scalar) {
  Builder& builder = vector.builder();
  const Value element = builder.constant(scalar, vector.dtype());
  if (vector.lanes() == 1) return element;
  return {builder,
          LLVMBuildInsertElement(builder.state().ir, vector.handle(), element.handle(), builder.constant(lane).handle(),
                                 ""),
          vector.type()};
}

Value permute(const Value& a, const Value& b, std::span<const int> picks) {
  require(a.type() == b.type() && a.lanes() > 1 && !picks.empty(), "permute takes two vectors of one type");
  if (picks.size() == 1) return extract(picks[0] < a.lanes() ? a : b, picks[0] % a.lanes());
  auto& state = state_of(a);
  std::vector<LLVMValueRef> lanes;
  for (const int pick : picks) lanes.push_back(LLVMConstInt(state.integer_type(32), pick, 0));
  return {a.builder(),
          LLVMBuildShuffleVector(state.ir, a.handle(), b.handle(), LLVMConstVector(lanes.data(), lanes.size()), ""),
          {a.dtype(), static_cast<int>(picks.size()), a.type().pointer}};
}

Value slice(const Value& vector, int first, int count) {
  if (count == vector.lanes()) return vector;
  std::vector<int> picks(count);
  std::iota(picks.begin(), picks.end(), first);
  return permute(vector, vector, picks);
}

Value any(const Value& mask) {
  if (mask.lanes() == 1) return mask;
  if (const int half = mask.lanes() / 2; mask.builder().can().runs_grids()) {
    const Value lower = any(slice(mask, 0, half));
    return lower | any(slice(mask, half, half));
  }
  auto& state = state_of(mask);
  LLVMTypeRef bits = state.integer_type(mask.lanes());
  LLVMValueRef packed = LLVMBuildBitCast(state.ir, mask.handle(), bits, "");
  return {mask.builder(), LLVMBuildICmp(state.ir, LLVMIntNE, packed, LLVMConstNull(bits), ""), {DType::bool_}};
}

}  // namespace fxfarm::kernels::codegen
