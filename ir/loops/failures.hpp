// The instructions that can fail a kernel. They run even if nothing reads their result, since eager would raise.
#pragma once

#include "ir/loops/kernel.hpp"

namespace fxfarm::ir {

/// An integer division fails if the divisor is zero.
inline bool can_fail(Prim prim, DType dtype) {
  return prim >= Prim::floor_div && prim <= Prim::fmod && !is_floating(dtype);
}

inline bool may_fail(const Instr& instr) {
  return instr.kind == InstrKind::check || (instr.kind == InstrKind::compute && can_fail(instr.prim, instr.dtype));
}

inline bool has_effect(const Instr& instr) { return instr.kind == InstrKind::store || may_fail(instr); }

}  // namespace fxfarm::ir
