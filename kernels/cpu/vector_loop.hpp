// Runs a loop a vector at a time, and deals with what is left at its end.
#pragma once

#include <functional>

#include "kernels/codegen/instrs.hpp"
#include "kernels/cpu/schedule.hpp"

namespace fxfarm::kernels::codegen {

/// The turns [begin, end) of a loop.
struct Span {
  Value begin;
  Value end;
};

/// Turns that are all taken with the same code.
struct LoopPiece {
  Span span;
  int lanes = 1;
  /// Whether a vector may reach past the end.
  bool masked = false;
};

/// Cuts a span of the vector loop into as few pieces as is quick, since each is a copy of the body. The first may
/// use vectors of `registers` registers. The span starts on a multiple of those, and ends on one or with the loop.
/// `cost` is that of the body.
std::vector<LoopPiece> cut_into_pieces(const Scope& scope, const Schedule& schedule, const Span& span, int registers,
                                       int cost);

/// The most registers, up to `most`, for the vectors of a loop that is long enough to fill them.
int registers_to_fill(const Dataflow& flow, const Vectors& vectors, int most);

using VectorStep = std::function<Values(Scope& scope, const Values& carried)>;
Values run_piece(const Scope& scope, int loop, const LoopPiece& loop_piece, const Values& carried,
                 const VectorStep& body);

/// Whether `extent` is known to be a multiple of `power_of_two`.
bool is_multiple(const ir::Expr& extent, std::int64_t power_of_two);

}  // namespace fxfarm::kernels::codegen
