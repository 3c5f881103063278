#include "kernels/codegen/instrs.hpp"

#include <algorithm>
#include <utility>

#include "kernels/codegen/access.hpp"
#include "kernels/codegen/index.hpp"
#include "kernels/codegen/prims.hpp"

namespace fxfarm::kernels::codegen {
namespace {

bool has_leaf(const Expr& expr, Fn fn) {
  return expr.fn() == fn || std::ranges::any_of(expr.operands(), [&](const Expr& part) { return has_leaf(part, fn); });
}

/// Whether the access can run though its buffer has no element. A failed `check` yields 0 whatever the size, and an
/// access is moved out of a reduction loop that may turn out to be empty.
bool may_meet_empty_buffer(const Dataflow& flow, int k) {
  if (flow.range(flow.buffers()[flow[k].buffer].elements).lower > 0) return false;
  bool may = has_leaf(flow[k].index, Fn::loaded);
  for (int loop = 0; loop < std::ssize(flow.loops()); ++loop) {
    const bool outside = (flow.reduction_loops() & ~flow.varies(k) & only(loop)) != 0;
    may = may || (flow[k].kind == InstrKind::load && outside && flow.range(flow.loops()[loop].extent).lower <= 0);
  }
  return may;
}

}  // namespace

Scope::Scope(Builder& b, const Dataflow& flow, Values buffers)
    : b_(&b), flow_(&flow), buffers_(std::move(buffers)), values_(flow.size()) {
  position_.loops.resize(flow.loops().size());
}

Scope Scope::at(int loop, const Value& index) const {
  Scope inner = *this;
  inner.position_.loops[loop] = b_->constant(index);
  // Entering a loop again looks at another turn, such as the next one. Only addresses are valid there.
  if ((entered_ & only(loop)) != 0) {
    inner.divisions_.clear();
    inner.addresses_.clear();
  }
  inner.entered_ |= only(loop);
  return inner;
}

Scope Scope::across(int loop, const Value& first, int lanes, const Value& mask) const {
  Scope inner = at(loop, first);
  inner.position_.vector_loop = loop;
  inner.position_.lanes = lanes;
  inner.position_.mask = lanes > 1 ? mask : Value();
  return inner;
}

void Scope::advance(const Instrs& wanted) {
  const auto exists = [&](int k) { return !values_[k].is_none(); };
  for (const int k : wanted) {
    if (exists(k) || (*flow_)[k].kind == InstrKind::reduce) continue;
    if ((flow_->varies(k) & ~entered_) == 0 && std::ranges::all_of(flow_->inputs(k), exists)) {
      values_[k] = emit(k);
    } else {
      hoist_divisions((*flow_)[k].index);
      if (is_access((*flow_)[k])) hoist_address(k);
    }
  }
}

bool Scope::is_ready(const Expr& expr) const {
  if (expr.fn() == Fn::loop) return (entered_ & only(static_cast<int>(expr.value()))) != 0;
  if (expr.fn() == Fn::loaded) return !values_[expr.value()].is_none();
  return std::ranges::all_of(expr.operands(), [&](const Expr& operand) { return is_ready(operand); });
}

bool Scope::differs_by_lane(LoopSet varies) const {
  return position_.lanes > 1 && (varies & only(position_.vector_loop)) != 0;
}

/// LLVM does not move out of a loop what might trap.
void Scope::hoist_divisions(const Expr& expr) {
  if (divisions_.contains(expr)) return;
  if ((expr.fn() == Fn::floordiv || expr.fn() == Fn::mod) && is_ready(expr)) {
    const Value value = in_lanes(expr);
    divisions_.emplace(expr, value);
    return;
  }
  for (const Expr& operand : expr.operands()) hoist_divisions(operand);
}

/// Nor does it always move the products of strides that are not constants.
void Scope::hoist_address(int k) {
  if (!has_leaf((*flow_)[k].index, Fn::symbol)) return;
  auto [pointer, rest] = partial_address(k);
  std::vector<Expr> later;
  for (const Expr& term : ir::terms_of(rest)) {
    if (term.is_constant() || has_leaf(term, Fn::loaded) || !is_ready(term) || differs_by_lane(flow_->varies(term))) {
      later.push_back(term);
    } else {
      pointer = pointer + scalar(term);
    }
  }
  addresses_[k] = {pointer, later.empty() ? 0 : Expr::apply(Fn::add, std::move(later))};
}

Scope::PartialAddress Scope::partial_address(int k) const {
  const auto found = addresses_.find(k);
  return found != addresses_.end() ? found->second : PartialAddress{buffers_[(*flow_)[k].buffer], (*flow_)[k].index};
}

Value Scope::evaluate(const Expr& expr, int lanes) const {
  const auto known = [&](const Expr& part) -> Value {
    if (part.fn() == Fn::loaded) return values_[part.value()];
    if (part.fn() != Fn::loop) {
      const auto found = divisions_.find(part);
      return found == divisions_.end() ? Value() : found->second;
    }
    const Value& first = position_.loops[part.value()];
    if (lanes == 1 || part.value() != position_.vector_loop) return first;
    const DType dtype = narrowest_index_dtype(flow_->range(part));
    return convert(first, dtype) + b_->iota(dtype, lanes);
  };
  return emit_narrow_expr(*b_, expr, {known, [&](const Expr& part) { return flow_->range(part); }});
}

Value Scope::in_lanes(const Expr& expr) const { return evaluate(expr, position_.lanes); }

Value Scope::scalar(const Expr& expr) const { return convert(evaluate(expr, 1), DType::int64); }

Value Scope::address(int k) const {
  auto [pointer, rest] = partial_address(k);
  // Outer terms come first, so that the sum of those before each loop is the same in all its turns.
  std::vector<Expr> terms = ir::terms_of(rest);
  std::ranges::stable_sort(terms, {}, [&](const Expr& term) {
    const LoopSet varies = flow_->varies(term);
    return std::tuple(term.is_constant(), differs_by_lane(varies), varies);
  });
  for (const Expr& term : terms) pointer = pointer + scalar(term);
  return pointer;
}

Value Scope::lane_addresses(int k) const {
  Expr common = 0;
  Expr offsets = 0;
  for (const Expr& term : ir::terms_of((*flow_)[k].index)) {
    Expr& sum = differs_by_lane(flow_->varies(term)) ? offsets : common;
    sum = sum + term;
  }
  const Value base = buffers_[(*flow_)[k].buffer] + scalar(common);
  const Value lanes = in_lanes(offsets);
  const DType dtype = narrowest_index_dtype(flow_->range(offsets));
  return base + broadcast(convert(lanes, dtype), position_.lanes);
}

Value Scope::active_lanes(int k) const {
  const ir::Instr& instr = (*flow_)[k];
  const bool by_lane = instr.kind == InstrKind::reduce || differs_by_lane(flow_->varies(k));
  return both(instr.mask ? values_[*instr.mask] : Value(), by_lane ? position_.mask : Value());
}

Value Scope::access_mask(int k) const {
  const Value active = active_lanes(k);
  if (!may_meet_empty_buffer(*flow_, k)) return active;
  return both(active, scalar(flow_->buffers()[(*flow_)[k].buffer].elements) > 0);
}

Value Scope::load(int k) const {
  const Expr& index = (*flow_)[k].index;
  const Value mask = access_mask(k);
  if (!differs_by_lane(flow_->varies(index))) {
    const Value pointer = address(k);
    if (mask.lanes() == 1) return b_->load(pointer, 1, mask);
    return select(mask, b_->load(pointer, 1, any(mask)), 0);
  }
  const std::optional<Expr> stride = flow_->stride(index, position_.vector_loop);
  if (!stride) return b_->load(lane_addresses(k), position_.lanes, mask);
  const Value pointer = address(k);
  return load_strided(pointer, scalar(*stride), position_.lanes, mask);
}

void Scope::store(int k) const {
  const ir::Instr& instr = (*flow_)[k];
  const Value mask = access_mask(k);
  const int lanes = differs_by_lane(flow_->varies(k)) ? position_.lanes : 1;
  const Value value = broadcast(values_[instr.operands[0]], lanes);
  if (instr.prim == ir::Prim::add) {
    return b_->when(mask.is_none() ? b_->constant(1, DType::bool_) : mask,
                    [&] { b_->add_atomically(address(k), value); });
  }
  const std::optional<Expr> stride = lanes == 1 ? Expr(1) : flow_->stride(instr.index, position_.vector_loop);
  if (!stride) return b_->store(lane_addresses(k), value, mask);
  const Value pointer = address(k);
  store_strided(pointer, scalar(*stride), value, mask);
}

Value Scope::check(int k) const {
  const ir::Instr& instr = (*flow_)[k];
  const Value& index = values_[instr.operands[0]];
  const Value bound = convert(max(convert(in_lanes(instr.index), DType::int64), 0), DType::uint64);
  const Value outside = convert(index, DType::uint64) >= bound;
  b_->fail_if(both(outside, active_lanes(k)), ir::index_out_of_range);
  return select(outside, 0, index);
}

Value Scope::emit(int k) const {
  const ir::Instr& instr = (*flow_)[k];
  Values operands;
  for (const int operand : instr.operands) operands.push_back(values_[operand]);
  switch (instr.kind) {
    case InstrKind::value: return cast(in_lanes(instr.index), instr.dtype);
    case InstrKind::load: return load(k);
    case InstrKind::check: return check(k);
    case InstrKind::store: store(k); return operands[0];
    default:
      if (instr.prim == ir::Prim::cast) return cast(operands[0], instr.dtype);
      return codegen::apply(instr.prim, operands, active_lanes(k));
  }
}

}  // namespace fxfarm::kernels::codegen
