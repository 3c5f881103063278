// The builder's loops, branches and functions.
#include <algorithm>
#include <array>
#include <cstddef>

#include "kernels/codegen/llvm_state.hpp"

namespace fxfarm::kernels::codegen {
namespace {

/// The values that leave a block.
struct Edge {
  LLVMBasicBlockRef from;
  Values values;
};

Edge leave(Builder& b, Values values) {
  for (Value& value : values) {
    if (value.is_literal()) value = b.constant(value, value.dtype());
  }
  return {LLVMGetInsertBlock(b.state().ir), std::move(values)};
}

Edge jump(Builder& b, LLVMBasicBlockRef to, Values values) {
  Edge edge = leave(b, std::move(values));
  LLVMBuildBr(b.state().ir, to);
  return edge;
}

void connect(const Values& phis, Edge edge) {
  require(phis.size() == edge.values.size(), "paths that meet bring the same number of values");
  for (std::size_t k = 0; k < phis.size(); ++k) {
    require(phis[k].type() == edge.values[k].type(), "paths that meet bring the same types");
    LLVMValueRef handle = edge.values[k].handle();
    LLVMAddIncoming(phis[k].handle(), &handle, &edge.from, 1);
  }
}

/// Moves into `block`, and returns the values that arrive there, by `edge` or by others that are connected later.
Values enter(Builder& b, LLVMBasicBlockRef block, const Edge& edge) {
  auto& state = b.state();
  LLVMMoveBasicBlockAfter(block, LLVMGetInsertBlock(state.ir));
  LLVMPositionBuilderAtEnd(state.ir, block);
  Values phis;
  for (const Value& value : edge.values) {
    phis.emplace_back(b, LLVMBuildPhi(state.ir, state.llvm_type(value.type()), ""), value.type());
  }
  connect(phis, edge);
  return phis;
}

void enter(Builder& b, LLVMBasicBlockRef block) { enter(b, block, {}); }

LLVMValueRef fork(Builder& b, const Value& condition, LLVMBasicBlockRef then, LLVMBasicBlockRef otherwise) {
  require(condition.type() == Type{DType::bool_}, "a branch takes a scalar bool");
  return LLVMBuildCondBr(b.state().ir, condition.handle(), then, otherwise);
}

void mark_first_side_rare(const Builder::State& state, LLVMValueRef branch) {
  constexpr std::string_view kind = "prof";
  constexpr std::string_view tag = "branch_weights";
  constexpr unsigned odds = 1U << 20U;
  const auto weight = [&](unsigned n) { return LLVMValueAsMetadata(LLVMConstInt(state.integer_type(32), n, 0)); };
  std::array parts{LLVMMDStringInContext2(state.context, tag.data(), tag.size()), weight(1), weight(odds)};
  LLVMSetMetadata(branch, LLVMGetMDKindIDInContext(state.context, kind.data(), kind.size()),
                  LLVMMetadataAsValue(state.context, LLVMMDNodeInContext2(state.context, parts.data(), parts.size())));
}

/// Emits a function of its own, and comes back to the present place.
Function outline(Builder::State& state, const std::string& name, LLVMTypeRef type, const std::function<void()>& body) {
  const Function caller = state.current;
  LLVMBasicBlockRef place = LLVMGetInsertBlock(state.ir);
  state.start_function(state.symbol + "." + name, type);
  const Function callee = state.current;
  LLVMSetLinkage(callee.handle, LLVMInternalLinkage);
  body();
  state.current = caller;
  LLVMPositionBuilderAtEnd(state.ir, place);
  return callee;
}

LLVMValueRef owner_of(LLVMValueRef value) {
  if (LLVMIsAInstruction(value) != nullptr) return LLVMGetBasicBlockParent(LLVMGetInstructionParent(value));
  return LLVMIsAArgument(value) != nullptr ? LLVMGetParamParent(value) : nullptr;
}

/// An operand whose value was made in another function.
struct ForeignUse {
  LLVMValueRef user;
  int operand;
};

std::vector<ForeignUse> foreign_uses(LLVMValueRef function) {
  std::vector<ForeignUse> uses;
  for (auto* block = LLVMGetFirstBasicBlock(function); block != nullptr; block = LLVMGetNextBasicBlock(block)) {
    for (auto* user = LLVMGetFirstInstruction(block); user != nullptr; user = LLVMGetNextInstruction(user)) {
      for (int operand = 0; operand < LLVMGetNumOperands(user); ++operand) {
        LLVMValueRef owner = owner_of(LLVMGetOperand(user, operand));
        if (owner != nullptr && owner != function) uses.push_back({user, operand});
      }
    }
  }
  return uses;
}

/// Fills a closure with the values that `body` takes from the current function, and makes `body` read them from it.
LLVMValueRef capture(Builder::State& state, const Function& body, LLVMValueRef closure_parameter) {
  const std::vector<ForeignUse> uses = foreign_uses(body.handle);
  std::vector<LLVMValueRef> captured;
  std::vector<LLVMTypeRef> types;
  for (const ForeignUse& use : uses) {
    LLVMValueRef value = LLVMGetOperand(use.user, use.operand);
    if (std::ranges::find(captured, value) != captured.end()) continue;
    captured.push_back(value);
    types.push_back(LLVMTypeOf(value));
  }
  LLVMTypeRef layout = LLVMStructTypeInContext(state.context, types.data(), types.size(), 0);
  LLVMValueRef closure = LLVMBuildAlloca(state.at_entry(state.current), layout, "");
  LLVMBuilderRef inside = state.at_entry(body);
  std::map<LLVMValueRef, LLVMValueRef> copies;
  for (unsigned k = 0; k < captured.size(); ++k) {
    LLVMBuildStore(state.ir, captured[k], LLVMBuildStructGEP2(state.ir, layout, closure, k, ""));
    copies[captured[k]] =
        LLVMBuildLoad2(inside, types[k], LLVMBuildStructGEP2(inside, layout, closure_parameter, k, ""), "");
  }
  for (const ForeignUse& use : uses) {
    LLVMSetOperand(use.user, use.operand, copies.at(LLVMGetOperand(use.user, use.operand)));
  }
  return closure;
}

/// It takes the caller's arguments, then the captured values.
LLVMTypeRef closure_type(const Builder::State& state) {
  std::array parameters{state.pointer_type(), state.pointer_type()};
  return LLVMFunctionType(LLVMVoidTypeInContext(state.context), parameters.data(), parameters.size(), 0);
}

/// Results leave a subroutine through memory that its caller gives as a last argument, a slot each.
constexpr int result_slot_bytes = 256;

Value result_slot(const Value& slots, std::size_t index, DType dtype) {
  return reinterpret(slots + index * result_slot_bytes, dtype);
}

Subroutine define_subroutine(Builder& b, const std::string& name, const Values& arguments,
                             const std::function<Values(const Values&)>& body) {
  auto& state = b.state();
  std::vector<LLVMTypeRef> types;
  for (const Value& argument : arguments) types.push_back(state.llvm_type(argument.type()));
  types.push_back(state.pointer_type());
  Subroutine subroutine;
  LLVMTypeRef type = LLVMFunctionType(LLVMVoidTypeInContext(state.context), types.data(), types.size(), 0);
  subroutine.handle =
      outline(state, name, type, [&] {
        Values parameters;
        for (const Value& argument : arguments) {
          parameters.emplace_back(b, LLVMGetParam(state.current.handle, parameters.size()), argument.type());
        }
        const Value slots(b, LLVMGetParam(state.current.handle, parameters.size()), {DType::uint8, 1, true});
        for (const Value& result : leave(b, body(parameters)).values) {
          require(!result.type().pointer && result.lanes() * ir::byte_size(result.dtype()) <= result_slot_bytes,
                  "a subroutine returns numbers and short vectors");
          b.store(result_slot(slots, subroutine.results.size(), result.dtype()), result);
          subroutine.results.push_back(result.type());
        }
        LLVMBuildRetVoid(state.ir);
      }).handle;
  require(foreign_uses(subroutine.handle).empty(), "a subroutine sees only its arguments");
  return subroutine;
}

}  // namespace

Values Builder::loop(const Value& begin, const Value& end, const Value& step, const Values& carried, const Step& body) {
  const Value first = constant(begin);
  const Value runs = first < end;
  Values initial = leave(*this, carried).values;
  if (runs.constant() == 0) return initial;
  if (runs.constant() && step.constant() && (first + step < end).constant() == 0) return body(first, initial);

  state_->current.has_loop = true;
  LLVMBasicBlockRef turn = state_->new_block();
  LLVMBasicBlockRef done = state_->new_block();
  const Edge skipped = leave(*this, initial);
  Edge entered = skipped;
  entered.values.push_back(first);
  if (runs.constant()) {
    LLVMBuildBr(state_->ir, turn);
  } else {
    fork(*this, runs, turn, done);
  }

  const Values phis = enter(*this, turn, entered);
  const Values results = body(phis.back(), Values(phis.begin(), phis.end() - 1));
  const Value next(*this, LLVMBuildNSWAdd(state_->ir, phis.back().handle(), constant(step).handle(), ""), {});
  const Edge finished = leave(*this, results);
  Edge again = finished;
  again.values.push_back(next);
  connect(phis, again);
  fork(*this, next < end, turn, done);

  Values last = enter(*this, done, finished);
  if (!runs.constant()) connect(last, skipped);
  return last;
}

void Builder::loop(const Value& begin, const Value& end, const Value& step,
                   const std::function<void(const Value&)>& body) {
  loop(begin, end, step, {}, [&](const Value& index, const Values&) {
    body(index);
    return Values{};
  });
}

Values Builder::repeat(const Values& carried, const std::function<Value(const Values&)>& condition,
                       const std::function<Values(const Values&)>& body) {
  state_->current.has_loop = true;
  LLVMBasicBlockRef test = state_->new_block();
  LLVMBasicBlockRef turn = state_->new_block();
  LLVMBasicBlockRef done = state_->new_block();
  Values phis = enter(*this, test, jump(*this, test, carried));
  fork(*this, condition(phis), turn, done);
  enter(*this, turn);
  connect(phis, jump(*this, test, body(phis)));
  enter(*this, done);
  return phis;
}

Values Builder::branch(const Value& condition, const std::function<Values()>& then,
                       const std::function<Values()>& otherwise) {
  if (const auto known = condition.constant()) return *known != 0 ? then() : otherwise();
  LLVMBasicBlockRef first = state_->new_block();
  LLVMBasicBlockRef second = state_->new_block();
  LLVMBasicBlockRef done = state_->new_block();
  fork(*this, condition, first, second);
  enter(*this, first);
  const Edge from_first = jump(*this, done, then());
  enter(*this, second);
  const Edge from_second = jump(*this, done, otherwise());
  Values results = enter(*this, done, from_first);
  connect(results, from_second);
  return results;
}

void Builder::when(const Value& condition, const std::function<void()>& then, const std::function<void()>& otherwise) {
  const auto side = [](const std::function<void()>& emit) {
    return [&emit] {
      if (emit) emit();
      return Values{};
    };
  };
  branch(condition, side(then), side(otherwise));
}

Values Builder::unless_rare(const Value& condition, const Values& usual, const std::function<Values()>& instead) {
  if (const auto known = condition.constant()) return *known != 0 ? instead() : usual;
  LLVMBasicBlockRef rare = state_->new_block();
  LLVMBasicBlockRef done = state_->new_block();
  const Edge direct = leave(*this, usual);
  mark_first_side_rare(*state_, fork(*this, condition, rare, done));
  enter(*this, rare);
  const Edge from_rare = jump(*this, done, instead());
  Values results = enter(*this, done, direct);
  connect(results, from_rare);
  return results;
}

void Builder::parallel_for(const Value& count, const Value& grain,
                           const std::function<void(const Value& begin, const Value& end)>& body) {
  State& state = *state_;
  state.current.delegates = true;
  LLVMTypeRef nothing = LLVMVoidTypeInContext(state.context);
  LLVMTypeRef index = state.integer_type(64);
  std::array body_parameters{index, index, state.pointer_type()};
  const Function outlined =
      outline(state, "run", LLVMFunctionType(nothing, body_parameters.data(), body_parameters.size(), 0), [&] {
        LLVMValueRef function = state.current.handle;
        body({*this, LLVMGetParam(function, 0), {}}, {*this, LLVMGetParam(function, 1), {}});
        LLVMBuildRetVoid(state.ir);
      });
  LLVMValueRef closure = capture(state, outlined, LLVMGetParam(outlined.handle, 2));
  std::array parameters{index, index, state.pointer_type(), state.pointer_type()};
  std::array arguments{constant(count).handle(), constant(grain).handle(), outlined.handle, closure};
  LLVMBuildCall2(state.ir, LLVMFunctionType(nothing, parameters.data(), parameters.size(), 0),
                 state.context_member(offsetof(ir::KernelContext, parallel_for), state.pointer_type()),
                 arguments.data(), arguments.size(), "");
}

Values Builder::call(const std::string& name, const Values& arguments,
                     const std::function<Values(const Values&)>& body) {
  State& state = *state_;
  Values given = leave(*this, arguments).values;
  if (!state.subroutines.contains(name)) state.subroutines[name] = define_subroutine(*this, name, given, body);
  const Subroutine& subroutine = state.subroutines[name];
  const Value slots = stack(DType::uint8, static_cast<std::int64_t>(subroutine.results.size()) * result_slot_bytes);
  given.push_back(slots);
  std::vector<LLVMValueRef> handles = handles_of(given);
  LLVMBuildCall2(state.ir, LLVMGlobalGetValueType(subroutine.handle), subroutine.handle, handles.data(), handles.size(),
                 "");
  Values results;
  for (const Type& type : subroutine.results) {
    results.push_back(load(result_slot(slots, results.size(), type.dtype), type.lanes));
  }
  return results;
}

Value Builder::closure(const std::function<void(const Value& arguments)>& body) {
  State& state = *state_;
  const Function outlined = outline(state, "closure", closure_type(state), [&] {
    body({*this, LLVMGetParam(state.current.handle, 0), {DType::int64, 1, true}});
    LLVMBuildRetVoid(state.ir);
  });
  LLVMValueRef captured = capture(state, outlined, LLVMGetParam(outlined.handle, 1));
  const Value record = stack(DType::int64, 2);
  LLVMBuildStore(state.ir, outlined.handle, record.handle());
  LLVMBuildStore(state.ir, captured, (record + 1).handle());
  return address(record);
}

void Builder::invoke(const Value& closure, const Value& arguments) {
  const auto member = [&](int k) { return pointer(load(pointer(closure, DType::int64) + k), DType::uint8).handle(); };
  std::array handles{arguments.handle(), member(1)};
  LLVMBuildCall2(state_->ir, closure_type(*state_), member(0), handles.data(), handles.size(), "");
}

void Builder::call_routine(const std::string& symbol, const Value& arguments) {
  State& state = *state_;
  state.current.delegates = true;
  LLVMTypeRef type = LLVMGlobalGetValueType(state.kernel.handle);
  LLVMValueRef routine = LLVMGetNamedFunction(state.module, symbol.c_str());
  if (routine == nullptr) {
    routine = LLVMAddFunction(state.module, symbol.c_str(), type);
    LLVMSetVisibility(routine, LLVMHiddenVisibility);
  }
  std::array handles{arguments.handle(), arguments.handle(), LLVMGetParam(state.kernel.handle, context_parameter)};
  LLVMBuildCall2(state.ir, type, routine, handles.data(), handles.size(), "");
}

void Builder::fail_if(const Value& condition, ir::KernelFailure failure) {
  unless_rare(any(condition), {}, [&] {
    fail(failure);
    return Values{};
  });
}

void Builder::fail(ir::KernelFailure failure) {
  LLVMBuildAtomicRMW(state_->ir, LLVMAtomicRMWBinOpOr, state_->status,
                     constant(static_cast<int>(failure), DType::int32).handle(), LLVMAtomicOrderingMonotonic, 0);
}

}  // namespace fxfarm::kernels::codegen
