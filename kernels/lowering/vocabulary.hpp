// The names of the IR that lowering, planning and the passes built on them use on most lines.
#pragma once

#include "ir/plan/plan.hpp"

namespace fxfarm::kernels {

using ir::Arg, ir::DType, ir::Expr, ir::Fn, ir::Graph, ir::Instr, ir::InstrKind, ir::Node, ir::Prim, ir::Reducer,
    ir::Ref, ir::Shape, ir::Step, ir::StepKind, ir::Type, ir::ValueId;

}  // namespace fxfarm::kernels
