// The history of gradients under `create_graph`: see docs/internals/higher-order.md.
#pragma once

#include <map>
#include <mutex>

#include "runtime/aten/nodes.hpp"
#include "runtime/executor/batches.hpp"
#include "runtime/executor/executable.hpp"

namespace fxfarm::runtime {

/// What the nodes of one call share.
class HigherOrder {
 public:
  /// What they have seen in one backward pass.
  struct Pass;

  HigherOrder(std::shared_ptr<const Executable> executable, KeptCall call);

  KeptCall& call() { return call_; }
  /// It is looked at only through a node that leads to it, and so keeps it alive.
  void set_node(std::size_t part, torch::autograd::Node& node) { nodes_[part] = &node; }

  /// That of the running backward pass. Get it before any saved tensor is released.
  std::shared_ptr<Pass> pass();
  /// Makes the gradients that a part has computed from `tangents` differentiable.
  void attach(Pass& pass, std::size_t part, const Sample& sample, const Tensors& tangents, Tensors& gradients) const;

 private:
  torch::autograd::edge_list edges_behind(std::vector<std::size_t> parts) const;

  std::shared_ptr<const Executable> executable_;
  KeptCall call_;
  c10::SmallVector<torch::autograd::Node*, 2> nodes_;
  std::mutex mutex_;
  /// By the id of autograd's task, which owns the pass.
  std::map<int, std::weak_ptr<Pass>> passes_;
};

}  // namespace fxfarm::runtime
