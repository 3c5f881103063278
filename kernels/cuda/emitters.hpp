// Emits one block's share of a nest, in each style of schedule.
#pragma once

#include "kernels/codegen/instrs.hpp"
#include "kernels/cuda/grid_builder.hpp"
#include "kernels/cuda/schedule.hpp"

namespace fxfarm::kernels::cuda {

using codegen::Scope;

struct Block {
  GridBuilder& b;
  /// The place outside all loops.
  Scope outside;
  const Schedule& schedule;
  std::size_t grid;
  /// An int64 below the schedule's blocks for that grid.
  Value number;
  /// The nest's part of the scratch memory.
  Value scratch;
};

void emit_block(const Block& block, const Pointwise& style);
void emit_block(const Block& block, const Tiles& style);
void emit_block(const Block& block, const Rows& style);

/// Counts in the unsigned dtype that holds all of `bound`, with room for a few blocks past its end.
class Counter {
 public:
  Counter(const Scope& scope, const Expr& bound);

  Value operator()(const Value& number) const { return convert(number, dtype_); }
  Value operator()(const Expr& expr) const { return convert(scope_.scalar(expr), dtype_); }

 private:
  const Scope& scope_;
  DType dtype_;
};

/// For each loop of the walk, which of its units the walk's unit number `unit` is in, as an int64.
Values coordinates_of(const Scope& scope, const Walk& walk, const Value& unit);
/// Enters the walk's loops there.
Scope enter(Scope scope, const Walk& walk, const Values& coordinates);

/// Emits what `wanted` stores, if `condition` holds or is none. What they store must exist.
void store_if(const Scope& scope, const Instrs& wanted, const Value& condition);
Instrs without_stores(const Dataflow& flow, const Instrs& instrs);

}  // namespace fxfarm::kernels::cuda
