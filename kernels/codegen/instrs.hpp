// Emits the instructions of a kernel at one place in its iteration space.
#pragma once

#include <map>
#include <span>

#include "ir/kernel.hpp"
#include "kernels/codegen/builder.hpp"

namespace fxfarm::kernels::codegen {

/// `lanes` consecutive points along one loop.
struct Position {
  /// The int64 scalar of each i<k>; for `vector_loop`, that of the first lane.
  Values loops;
  int vector_loop = 0;
  int lanes = 1;
  /// The lanes that exist, or none if all do. The first lane always exists.
  Value mask;
};

/// Emits `body`, which holds no `reduce`, and returns each instruction's value. The instructions in `given` are not
/// emitted but take those values. A value that is the same in all lanes may be a scalar.
Values emit_instrs(Builder& b, std::span<const ir::KernelBuffer> buffers, std::span<const ir::Instr> body,
                   const Position& position, const std::map<int, Value>& given = {});

}  // namespace fxfarm::kernels::codegen
