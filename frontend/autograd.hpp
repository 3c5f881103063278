// Reverse-mode gradients: a tape of rules, and one walk back along it.
#pragma once

#include <functional>
#include <vector>

#include "frontend/tensor.hpp"

namespace fxfarm::frontend {

/// Which operands need a gradient.
using Wanted = std::vector<bool>;
/// From the gradients of an op's results, of which some may be None, to those of its operands.
using GradientRule = std::function<Tensors(const Tensors& gradients, const Wanted& wanted)>;

class Tape {
 public:
  Edge new_edge() { return edges_++; }
  /// Names the Dynamo-level call that the following rules belong to. It must outlive the tape.
  void enter(const ir::Node& call) { call_ = &call; }
  /// Notes which operands of a new node need a rule, and declines if the node before it still lacks one.
  void expect_rules(const ir::Node& node, const Tensors& results);
  void check_complete() const;
  void record(const Tensors& results, const Tensors& operands, GradientRule rule);
  /// Emits the backward nodes. Gives a gradient or None for each input.
  Tensors backward(const Tensors& outputs, const Tensors& tangents, const Tensors& inputs);

 private:
  struct Entry {
    std::vector<Edge> results;
    std::vector<Edge> edges;
    Tensors operands;
    GradientRule rule;
    const ir::Node* call = nullptr;
  };

  void run(const Entry& entry);
  void accumulate(Edge edge, Tensor gradient);

  Edge edges_ = 0;
  const ir::Node* call_ = nullptr;
  Tensors lacking_rules_;
  std::vector<Entry> entries_;
  /// By edge, during `backward`.
  Tensors gradients_;
};

/// `Tensor::derive` for an op with several results, or whose gradients come from one backward op.
void derive_all(const Tensors& results, const Tensors& operands, GradientRule rule);

/// The `output_mask` argument of a backward op.
ArgList mask_of(const Wanted& wanted);

}  // namespace fxfarm::frontend
