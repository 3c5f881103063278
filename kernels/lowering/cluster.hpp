// Loop nests while they are still being fused. They speak of the graph's values and symbols.
#pragma once

#include <vector>

#include "ir/arg.hpp"
#include "kernels/lowering/index.hpp"

namespace fxfarm::kernels {

/// A `value` instruction that tells whether its index is at least zero. The loops are cut in two at a `seam`, where
/// that pays, so that neither half tests it.
enum class Test : unsigned char { none, edge, seam };

/// An instruction whose `buffer` is a value of the graph, and whose index is held beside it.
struct Op {
  ir::Instr instr;
  Index index;
  Test test = Test::none;

  bool is(ir::InstrKind kind) const { return instr.kind == kind; }
  bool operator==(const Op&) const = default;
};

/// Gives each earlier op that `op` names the number `renamed[its number]`.
void rename_operands(Op& op, const std::vector<int>& renamed);

/// How one tensor is computed from tensors that are in memory, or that another definition computes.
struct Definition {
  ir::ValueId value = 0;
  /// The nodes that it evaluates, views included. The last is the one that defines `value`.
  std::vector<int> nodes;
  std::vector<Op> ops;
  /// The op that yields an element, and where that element lies.
  int result = 0;
  Index address;
};

/// Definitions that run in one nest, in the order of the graph. One reads another only at the element just computed.
struct Cluster {
  Axes axes;
  std::vector<Definition> definitions;
};

/// All the instructions of a nest, stores included.
struct FlatNest {
  Axes axes;
  std::vector<Op> ops;

  /// Replaces the axes, given where each old one goes.
  void reindex(Axes new_axes, std::span<const Index> images);
};

}  // namespace fxfarm::kernels
