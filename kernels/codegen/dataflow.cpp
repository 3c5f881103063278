#include "kernels/codegen/dataflow.hpp"

#include <algorithm>

#include "ir/error.hpp"
#include "ir/loops/failures.hpp"
#include "kernels/codegen/prims.hpp"

namespace fxfarm::kernels::codegen {
namespace {

std::size_t expected_operands(const Instr& instr) {
  if (instr.kind == InstrKind::value || instr.kind == InstrKind::load) return 0;
  return instr.kind == InstrKind::compute ? operand_count(instr.prim) : 1;
}

bool is_well_typed(const Instr& instr, std::span<const Instr> earlier) {
  const auto operand = [&](int k) { return earlier[instr.operands[k]].dtype; };
  switch (instr.kind) {
    case InstrKind::check: return operand(0) == DType::int64 && instr.dtype == DType::int64;
    case InstrKind::reduce: return instr.dtype == (ir::yields_position(instr.reducer) ? DType::int64 : operand(0));
    case InstrKind::compute: break;
    default: return true;
  }
  if (instr.prim == Prim::cast) return true;
  if (instr.prim == Prim::select) {
    return operand(0) == DType::bool_ && operand(1) == instr.dtype && operand(2) == instr.dtype;
  }
  const bool compares = instr.prim >= Prim::eq;
  return operand(0) == operand(operand_count(instr.prim) - 1) && instr.dtype == (compares ? DType::bool_ : operand(0));
}

/// What is wrong with `instr`, or null.
const char* fault_of(const Instr& instr, std::span<const Instr> earlier, std::span<const ir::KernelBuffer> buffers,
                     std::size_t loops) {
  const auto has_value = [&](std::int64_t k) {
    return k >= 0 && k < std::ssize(earlier) && earlier[k].kind != InstrKind::store;
  };
  if (!ir::has_kernels(instr.dtype)) return "has a dtype that kernels do not support";
  if (instr.operands.size() != expected_operands(instr)) return "has the wrong number of operands";
  if (!std::ranges::all_of(instr.operands, has_value)) return "has an operand that is no earlier value";
  if (instr.mask && !(has_value(*instr.mask) && earlier[*instr.mask].dtype == DType::bool_)) {
    return "has a mask that is no earlier bool";
  }
  if (!is_well_typed(instr, earlier)) return "has operands of the wrong dtype";
  const char* fault = nullptr;
  ir::each_leaf(instr.index, [&](const Expr& leaf) {
    if (leaf.fn() == Fn::loop && static_cast<std::size_t>(leaf.value()) >= loops) fault = "names an unknown loop";
    if (leaf.fn() == Fn::loaded && !(has_value(leaf.value()) && !ir::is_floating(earlier[leaf.value()].dtype))) {
      fault = "has an index that names no earlier integer";
    }
  });
  if (fault != nullptr || !is_access(instr)) return fault;
  if (instr.buffer < 0 || instr.buffer >= std::ssize(buffers)) return "names an unknown buffer";
  if (instr.index.is_real()) return "has an index that is no integer";
  const bool stores = instr.kind == InstrKind::store;
  if (stores && !buffers[instr.buffer].written) return "stores to a buffer that is not marked as written";
  const DType moved = stores ? earlier[instr.operands[0]].dtype : instr.dtype;
  return moved == buffers[instr.buffer].dtype ? nullptr : "differs in dtype from its buffer";
}

}  // namespace

void check_scalars(const ir::Kernel& kernel) {
  const auto check = [&](const ir::Expr& expr, bool is_size) {
    ir::each_leaf(expr, [&](const ir::Expr& leaf) {
      const bool scalar = leaf.is_symbol();
      const bool variable = leaf.fn() == ir::Fn::loop || leaf.fn() == ir::Fn::loaded;
      if (scalar ? leaf.value() < 0 || leaf.value() >= kernel.scalars : variable && is_size) {
        throw ir::Error(ir::ErrorKind::invalid, "a kernel uses " + to_string(leaf) + " in " + to_string(expr) +
                                                    ", and has no such scalar argument");
      }
    });
  };
  for (const ir::KernelBuffer& buffer : kernel.buffers) check(buffer.elements, true);
  for (const auto& [number, range, typical] : kernel.known_scalars) {
    check(ir::Expr::symbol(number), true);
    if (typical < range.lower || typical > range.upper) {
      throw ir::Error(ir::ErrorKind::invalid, "the typical value of a kernel's scalar is outside its range");
    }
  }
  for (const ir::Nest& nest : kernel.nests) {
    for (const ir::Loop& loop : nest.loops) check(loop.extent, true);
    for (const ir::Instr& instr : nest.body) check(instr.index, false);
  }
}

Instrs effects_of(const Dataflow& flow) {
  Instrs effects;
  for (int k = 0; k < flow.size(); ++k) {
    if (has_effect(flow[k])) effects.push_back(k);
  }
  return effects;
}

bool contains(const Instrs& instrs, int k) { return std::ranges::binary_search(instrs, k); }

Instrs filtered(const Instrs& instrs, const std::function<bool(int)>& keep) {
  Instrs found;
  std::ranges::copy_if(instrs, std::back_inserter(found), keep);
  return found;
}

Dataflow::Dataflow(std::span<const ir::KernelBuffer> buffers, const ir::Nest& nest,
                   std::span<const ir::KnownScalar> known)
    : buffers_(buffers), loops_(nest.loops), body_(nest.body), known_(known) {
  if (loops_.size() > most_loops) throw ir::Error(ir::ErrorKind::limit, "a kernel has too many nested loops");
  for (int k = 0; k < std::ssize(loops_); ++k) (loops_[k].reduction ? reductions_ : parallel_) |= only(k);
  for (int k = 0; k < size(); ++k) {
    if (const char* fault = fault_of(body_[k], body_.first(k), buffers, loops_.size())) {
      throw ir::Error(ir::ErrorKind::invalid, "instruction " + std::to_string(k) + " of a kernel " + fault);
    }
    facts_.push_back(derive(body_[k]));
  }
}

Dataflow::Facts Dataflow::derive(const Instr& instr) const {
  Facts facts{.inputs = instr.operands, .varies = varies(instr.index)};
  if (instr.mask) facts.inputs.push_back(*instr.mask);
  ir::each_leaf(instr.index, [&](const Expr& leaf) {
    if (leaf.fn() == Fn::loaded) facts.inputs.push_back(static_cast<int>(leaf.value()));
  });
  std::ranges::sort(facts.inputs);
  for (const int input : facts.inputs) {
    facts.varies |= varies(input);
    facts.level = std::max(facts.level, level(input));
  }
  if (instr.kind == InstrKind::reduce) {
    facts.varies = parallel_;
    ++facts.level;
  } else if (instr.kind == InstrKind::store) {
    facts.varies = (facts.varies & reductions_) != 0 ? parallel_ | reductions_ : parallel_;
  }
  return facts;
}

LoopSet Dataflow::varies(const Expr& expr) const {
  if (expr.fn() == Fn::loop) return only(static_cast<int>(expr.value()));
  if (expr.fn() == Fn::loaded) return varies(static_cast<int>(expr.value()));
  LoopSet loops = 0;
  for (const Expr& operand : expr.operands()) loops |= varies(operand);
  return loops;
}

Instrs Dataflow::all(InstrKind kind) const {
  Instrs found;
  for (int k = 0; k < size(); ++k) {
    if (body_[k].kind == kind) found.push_back(k);
  }
  return found;
}

Instrs Dataflow::closure(const Instrs& roots, const Instrs& given) const {
  std::vector<bool> needed(size());
  for (const int root : roots) needed[root] = true;
  Instrs found;
  for (int k = size() - 1; k >= 0; --k) {
    if (!needed[k]) continue;
    found.push_back(k);
    if (contains(given, k)) continue;
    for (const int input : inputs(k)) needed[input] = true;
  }
  std::ranges::reverse(found);
  return found;
}

std::optional<Expr> Dataflow::stride(const Expr& index, int loop) const {
  Expr total = 0;
  for (const Expr& term : ir::terms_of(index)) {
    if ((varies(term) & only(loop)) == 0) continue;
    const std::optional<Expr> factor = ir::exact_quotient(term, Expr::loop(loop));
    if (!factor || (varies(*factor) & only(loop)) != 0) return std::nullopt;
    total = total + *factor;
  }
  return total;
}

std::optional<std::int64_t> Dataflow::typical_value(const Expr& expr) const {
  const auto [lower, upper] = typical_range(expr);
  return lower == upper ? std::optional(lower) : std::nullopt;
}

ir::Range Dataflow::range(const Expr& expr, bool typical) const {
  const auto below = [&](const Expr& bound) {
    const std::int64_t upper = range(bound, typical).upper;
    return ir::Range{0, upper == INT64_MAX ? upper : std::max<std::int64_t>(upper, 1) - 1};
  };
  return ir::range_of(expr, [&](const Expr& leaf) {
    if (leaf.fn() == Fn::loop) return below(loops_[leaf.value()].extent);
    if (leaf.fn() == Fn::symbol) {
      const auto known = std::ranges::find(known_, leaf.value(), &ir::KnownScalar::number);
      if (known != known_.end()) return typical ? ir::Range{known->typical, known->typical} : known->range;
    }
    const bool checked = leaf.fn() == Fn::loaded && body_[leaf.value()].kind == InstrKind::check;
    return checked ? below(body_[leaf.value()].index) : ir::Range{};
  });
}

}  // namespace fxfarm::kernels::codegen
