// Who reads the elements of each tensor.
#pragma once

#include <vector>

#include "ir/graph.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::passes {

/// Whether the node's first argument is a tensor that only lends its shape, as that of `zeros_like` does.
bool borrows_shape(const ir::Graph& graph, const ir::Node& node);
/// The node's operands, without one that only lends its shape.
std::vector<ir::ValueId> operands_read(const ir::Graph& graph, const ir::Node& node);
/// Whether the node's meaning or its result's type depends on the strides of its first argument.
bool minds_layout(const ir::Node& node);

/// Looks through the views that kernels look through.
class Uses {
 public:
  struct Read {
    int node = 0;
    /// The tensor, or a view of it.
    ir::ValueId value = 0;
  };

  Uses(const ir::Graph& graph, const kernels::Sizes& sizes);

  /// The value itself, if it is no such view.
  ir::ValueId owner(ir::ValueId value) const { return owners_[value]; }
  /// The input or fresh tensor whose memory the value is in. It is the owner, unless an op such as `as_strided` stands
  /// between them.
  ir::ValueId root(ir::ValueId value) const { return roots_[value]; }
  /// Whether the value is all of an input or a fresh tensor, in any shape.
  bool is_whole(ir::ValueId value) const;
  /// -1 for an input.
  int producer(ir::ValueId value) const { return producers_[value]; }
  /// Of the value's root and all its views, in order.
  const std::vector<Read>& reads(ir::ValueId value) const { return reads_[root(value)]; }
  /// Whether the caller gets to see the value's memory, or a custom op that may keep it.
  bool escapes(ir::ValueId value) const { return escapes_[root(value)]; }

 private:
  const ir::Graph& graph_;
  std::vector<ir::ValueId> roots_;
  std::vector<ir::ValueId> owners_;
  std::vector<int> producers_;
  std::vector<std::vector<Read>> reads_;
  std::vector<bool> escapes_;
};

}  // namespace fxfarm::passes
