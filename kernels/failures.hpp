// The instructions that can fail a kernel. They run even if nothing reads their result, since eager would raise.
#pragma once

#include "ir/kernel.hpp"

namespace fxfarm::kernels {

/// An integer division fails if the divisor is zero.
inline bool can_fail(ir::Prim prim, ir::DType dtype) {
  return prim >= ir::Prim::floor_div && prim <= ir::Prim::fmod && !ir::is_floating(dtype);
}

inline bool may_fail(const ir::Instr& instr) {
  return instr.kind == ir::InstrKind::check ||
         (instr.kind == ir::InstrKind::compute && can_fail(instr.prim, instr.dtype));
}

inline bool has_effect(const ir::Instr& instr) { return instr.kind == ir::InstrKind::store || may_fail(instr); }

}  // namespace fxfarm::kernels
