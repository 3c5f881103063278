#include "kernels/cpu/vector_loop.hpp"

#include <algorithm>
#include <bit>

namespace fxfarm::kernels::codegen {
namespace {

/// Beside a body that costs this much, making a mask on each turn is lost in the noise.
constexpr int cost_that_hides_masks = 24;

/// How many of the lowest bits are known to be zero.
int trailing_zeros(const ir::Expr& expr) {
  if (expr.is_constant()) return std::countr_zero(static_cast<std::uint64_t>(expr.value()));
  if (expr.fn() != Fn::add && expr.fn() != Fn::mul && expr.fn() != Fn::min && expr.fn() != Fn::max) return 0;
  int zeros = trailing_zeros(expr.operands()[0]);
  for (const ir::Expr& operand : std::span(expr.operands()).subspan(1)) {
    zeros = expr.fn() == Fn::mul ? zeros + trailing_zeros(operand) : std::min(zeros, trailing_zeros(operand));
  }
  return zeros;
}

}  // namespace

bool is_multiple(const ir::Expr& extent, std::int64_t power_of_two) {
  return trailing_zeros(extent) >= std::countr_zero(static_cast<std::uint64_t>(power_of_two));
}

int registers_to_fill(const Dataflow& flow, const Vectors& vectors, int most) {
  const ir::Expr& extent = flow.loops()[*vectors.loop].extent;
  const std::int64_t likely = likely_extent(flow, *vectors.loop);
  for (int registers = most; registers > 1; registers /= 2) {
    const int lanes = registers * vectors.lanes;
    // Where something is left over, the wide vectors must be worth a second copy of the body.
    if (likely >= (is_multiple(extent, lanes) ? 1 : 2) * lanes) return registers;
  }
  return 1;
}

std::vector<LoopPiece> cut_into_pieces(const Scope& scope, const Schedule& schedule, const Span& span, int registers,
                                       int cost) {
  Builder& b = scope.builder();
  const ir::Expr& extent = scope.flow().loops()[*schedule.vectors.loop].extent;
  const int lanes = schedule.vectors.lanes;
  std::vector<LoopPiece> loop_pieces;
  Value begin = span.begin;
  // Returns whether nothing is left.
  const auto take_whole_vectors = [&](int width) {
    const bool all = is_multiple(extent, width);
    const Value end = all ? span.end : b.constant(span.end) & -width;
    loop_pieces.push_back({{begin, end}, width});
    begin = end;
    return all;
  };
  if (registers > 1 && take_whole_vectors(registers * lanes)) return loop_pieces;
  const bool hides_masks = b.can().free_masks && cost >= cost_that_hides_masks;
  const bool always_masked = schedule.quick_masks && (registers > 1 || hides_masks) && !is_multiple(extent, lanes);
  if (!always_masked && take_whole_vectors(lanes)) return loop_pieces;
  loop_pieces.push_back({{begin, span.end}, lanes, true});
  return loop_pieces;
}

Values run_piece(const Scope& scope, int loop, const LoopPiece& loop_piece, const Values& carried,
                 const VectorStep& body) {
  Builder& b = scope.builder();
  const int lanes = loop_piece.lanes;
  return b.loop(loop_piece.span.begin, loop_piece.span.end, lanes, carried, [&](const Value& first, const Values& now) {
    const Value mask = loop_piece.masked ? b.first_lanes(min(loop_piece.span.end - first, lanes), lanes) : Value();
    Scope inner = scope.across(loop, first, lanes, mask);
    return body(inner, now);
  });
}

}  // namespace fxfarm::kernels::codegen
