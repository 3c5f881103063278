// Reverse-mode gradients: a tape of rules, and one walk back along it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "frontend/tensor.hpp"
#include "ir/parts.hpp"

namespace fxfarm::frontend {

/// Which operands need a gradient.
using Wanted = std::vector<bool>;
/// From the gradients of an op's results, of which some may be None, to those of its operands.
using GradientRule = std::function<Tensors(const Tensors& gradients, const Wanted& wanted)>;

class Tape {
 public:
  Edge new_edge() { return edges_++; }
  /// Names the Dynamo-level call that the following rules belong to. It must outlive the tape.
  void enter(const ir::Node& call) {
    call_ = &call;
    ++moment_;
  }
  /// The number of calls so far.
  Moment moment() const { return moment_; }
  /// While a gradient rule runs, the moment of its call.
  std::optional<Moment> replayed_moment() const { return replayed_; }
  /// Notes which operands of a new node need a rule, and declines if the node before it still lacks one.
  void expect_rules(const ir::Node& node, const Tensors& results);
  void check_complete() const;
  void record(const Tensors& results, const Tensors& operands, GradientRule rule);

  struct Gradients {
    /// A gradient or None for each input.
    Tensors values;
    /// As `ir::Convention::gradient_parts`.
    std::vector<ir::Part> parts;
  };
  /// Emits the backward nodes.
  Gradients backward(const Tensors& outputs, const Tensors& tangents, const Tensors& inputs);

 private:
  struct Entry {
    std::vector<Edge> results;
    std::vector<Edge> edges;
    Tensors operands;
    GradientRule rule;
    const ir::Node* call = nullptr;
    Moment moment = 0;
  };
  /// What has reached an edge, summed within each part that it comes from.
  using Terms = std::map<ir::Part, Tensor>;
  /// The edges of the forward results that a step can be reached from, sorted.
  using ResultEdges = std::vector<Edge>;

  void run(const Entry& entry);
  /// `ir::no_part` if no gradient has reached the entry.
  ir::Part part_of(const Entry& entry);

  Edge edges_ = 0;
  const ir::Node* call_ = nullptr;
  Moment moment_ = 0;
  Tensors lacking_rules_;
  std::vector<Entry> entries_;

  // During `backward`.
  std::optional<Moment> replayed_;
  /// By edge.
  std::vector<Terms> terms_;
  /// By part.
  std::vector<ResultEdges> results_of_parts_;
  std::map<ResultEdges, ir::Part> parts_;
};

/// `Tensor::derive` for an op with several results, or whose gradients come from one backward op.
void derive_all(const Tensors& results, const Tensors& operands, GradientRule rule);

/// The `output_mask` argument of a backward op.
ArgList mask_of(const Wanted& wanted);

}  // namespace fxfarm::frontend
