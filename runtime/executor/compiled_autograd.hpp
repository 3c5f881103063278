// A compiled backward pass as one op in a graph of compiled autograd.
#pragma once

#include <torch/csrc/autograd/saved_variable.h>

#include "ir/plan/plan.hpp"
#include "runtime/aten/nodes.hpp"
#include "runtime/executor/batches.hpp"

namespace fxfarm::runtime {

/// The op finds its node by a number that it gets in a tensor. So the graph is the same in any call and process.
class CapturedNode {
 public:
  using Run = std::function<Tensors(const Tensors& saved, Tensors tangents)>;
  using Saved = std::vector<torch::autograd::SavedVariable>;

  /// `run` gives the results of `plan`.
  CapturedNode(const torch::autograd::Node& node, const ir::Plan& plan, Run run);
  CapturedNode(const CapturedNode&) = delete;
  CapturedNode& operator=(const CapturedNode&) = delete;
  ~CapturedNode();

  /// For the node's `compiled_args`.
  void describe(torch::dynamo::autograd::CompiledNodeArgs& args, const Saved& saved) const;
  /// For its `apply_with_saved`.
  Tensors trace(torch::dynamo::autograd::SwapSavedVariables& swap, Saved& saved, const Tensors& tangents);

 private:
  const torch::autograd::Node& node_;
  std::int64_t number_;
  at::Tensor handle_;
  /// Of the gradients. The rank of one that is absent is negative.
  std::vector<std::int64_t> ranks_, dtypes_;
  std::vector<c10::SymInt> sizes_;
  /// A trace could not tell the layout of a sparse gradient.
  bool is_traceable_ = true;
};

}  // namespace fxfarm::runtime
