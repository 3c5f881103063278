#include "kernels/codegen/accumulators.hpp"

#include <algorithm>
#include <limits>

#include "kernels/codegen/prims.hpp"

namespace fxfarm::kernels::codegen {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

Value extreme(DType dtype, bool highest) {
  if (ir::is_floating(dtype)) return highest ? infinity : -infinity;
  if (dtype == DType::bool_ || dtype == DType::uint8) return highest ? -1 : 0;
  const std::int64_t top = INT64_MAX >> (64 - 8 * ir::byte_size(dtype));
  return highest ? top : -top - 1;
}

Value identity(Reducer reducer, DType dtype) {
  if (reducer == Reducer::sum || reducer == Reducer::prod) return reducer == Reducer::sum ? 0 : 1;
  return extreme(dtype, reducer == Reducer::min || reducer == Reducer::argmin);
}

Prim combining_prim(Reducer reducer) {
  if (reducer == Reducer::sum || reducer == Reducer::prod) return reducer == Reducer::sum ? Prim::add : Prim::mul;
  return reducer == Reducer::min ? Prim::minimum : Prim::maximum;
}

/// One instruction on a GPU. Unlike `Prim::maximum` it orders zeros by their sign, which a reduction may.
Value extreme_or_nan(Reducer reducer, const Value& a, const Value& b) {
  const std::string type = a.lanes() == 1 ? "f32" : "v" + std::to_string(a.lanes()) + "f32";
  return a.builder().intrinsic((reducer == Reducer::min ? "llvm.minimum." : "llvm.maximum.") + type, a.type(),
                               {a, broadcast(b, a.lanes())});
}

/// Whether `value` takes the place of `best`. NaN beats every number, and between equals the earlier one wins.
Value wins(Reducer reducer, const Value& value, const Value& best, const Value& earlier) {
  const Value better = reducer == Reducer::argmin ? value < best : value > best;
  const Value among_numbers = better | (eq(value, best) & earlier);
  if (!ir::is_floating(value.dtype())) return among_numbers;
  const Value beats_best = ~is_nan(best) | earlier;
  return among_numbers | (is_nan(value) & beats_best);
}

}  // namespace

Accumulators::Accumulators(Builder& b, const Dataflow& flow, const Instrs& reduces) : b_(b) {
  for (const int k : reduces) {
    slots_.push_back({k, flow[k].reducer, ir::math_type(flow[flow[k].operands[0]].dtype), partial_count_});
    partial_count_ += slots_.back().has_position() ? 2 : 1;
  }
}

Values Accumulators::start(int lanes) const {
  Values partials;
  for (const Slot& slot : slots_) {
    partials.push_back(b_.constant(identity(slot.reducer, slot.dtype), slot.dtype, lanes));
    if (slot.has_position()) partials.push_back(b_.constant(INT64_MAX, DType::int64, lanes));
  }
  return partials;
}

Values Accumulators::add(const Values& partials, const Scope& scope) const {
  Values elements;
  for (const Slot& slot : slots_) {
    const ir::Instr& instr = scope.flow()[slot.instr];
    elements.push_back(cast(scope[instr.operands[0]], slot.dtype));
    if (slot.has_position()) elements.push_back(convert(scope.in_lanes(instr.index), DType::int64));
  }
  Values merged = merge(partials, elements);
  for (const Slot& slot : slots_) {
    const Value active = scope.active_lanes(slot.instr);
    if (active.is_none()) continue;
    for (std::size_t k = slot.place; k <= slot.place + (slot.has_position() ? 1 : 0); ++k) {
      merged[k] = select(active, merged[k], partials[k]);
    }
  }
  return merged;
}

Values Accumulators::merge(const Values& partials, const Values& others) const {
  Values merged;
  for (const Slot& slot : slots_) {
    const std::size_t k = slot.place;
    if (slot.has_position()) {
      const Value replaces = wins(slot.reducer, others[k], partials[k], others[k + 1] < partials[k + 1]);
      for (const std::size_t part : {k, k + 1}) merged.push_back(select(replaces, others[part], partials[part]));
    } else if (slot.dtype == DType::float32 && b_.can().runs_grids() &&
               (slot.reducer == Reducer::min || slot.reducer == Reducer::max)) {
      merged.push_back(extreme_or_nan(slot.reducer, partials[k], others[k]));
    } else {
      merged.push_back(apply(combining_prim(slot.reducer), {partials[k], others[k]}));
    }
  }
  return merged;
}

Values Accumulators::narrow(Values partials, int lanes) const {
  while (!partials.empty() && partials[0].lanes() > lanes) {
    const int half = partials[0].lanes() / 2;
    Values upper;
    for (Value& partial : partials) {
      upper.push_back(slice(partial, half, half));
      partial = slice(partial, 0, half);
    }
    partials = merge(partials, upper);
  }
  return partials;
}

void Accumulators::finish(const Values& partials, Scope& scope) const {
  for (const Slot& slot : slots_) {
    scope.give(slot.instr, cast(partials[slot.place + (slot.has_position() ? 1 : 0)], scope.flow()[slot.instr].dtype));
  }
}

bool Accumulators::has_floating_sums() const { return std::ranges::any_of(slots_, &Slot::is_floating_sum); }

Values Accumulators::with_totals(Values partials) const {
  for (const Slot& slot : slots_) {
    if (slot.is_floating_sum()) partials.push_back(b_.constant(0, slot.dtype, partials[slot.place].lanes()));
  }
  return partials;
}

Values Accumulators::settle(Values all) const {
  std::size_t next_total = partial_count_;
  for (const Slot& slot : slots_) {
    if (!slot.is_floating_sum()) continue;
    Value& block = all[slot.place];
    Value& total = all[next_total++];
    const Value sum = total + block;
    const Value lost = (total - sum) + block;
    block = select(abs(lost) < infinity, lost, 0);
    total = sum;
  }
  return all;
}

Values Accumulators::without_totals(Values all) const {
  std::size_t next_total = partial_count_;
  for (const Slot& slot : slots_) {
    if (slot.is_floating_sum()) all[slot.place] = all[slot.place] + all[next_total++];
  }
  all.resize(partial_count_);
  return all;
}

}  // namespace fxfarm::kernels::codegen
