// Decides which tensors get a loop of their own, and which are computed wherever they are read.
#pragma once

#include <vector>

#include "ir/graph.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::kernels {

enum class Role : unsigned char {
  call,     // no kernel is generated for it
  view,     // readers look through it to its base
  inlined,  // each reader computes the elements that it needs
  defined,  // it is computed once, and is stored unless all its readers share its nest
  unused,
};

struct Roles {
  const ir::Graph& graph;
  const Sizes& sizes;
  /// By node.
  std::vector<Role> of_node;
  /// By value: the node that defines it, or -1.
  std::vector<int> producer;
  /// By value: the tensor that is reached by looking through all `Role::view` nodes.
  std::vector<ir::ValueId> base;
  /// By value: whether a call or the graph's caller reads it or a view of it.
  std::vector<bool> in_memory;

  bool has(ir::ValueId value, Role role) const { return producer[value] >= 0 && of_node[producer[value]] == role; }
};

Roles assign_roles(const ir::Graph& graph, const Sizes& sizes);

/// What the hints `fuse` and `parallel` allow.
inline bool may_fuse(const ir::Node& node) { return node.origin.flag("fuse").value_or(true); }
inline bool may_use_threads(const ir::Node& node) { return node.origin.flag("parallel").value_or(true); }
inline bool may_share_kernel(const ir::Node& a, const ir::Node& b) {
  return may_fuse(a) && may_fuse(b) && may_use_threads(a) == may_use_threads(b);
}

}  // namespace fxfarm::kernels
