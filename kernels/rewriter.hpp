// Builds a graph's nodes anew. New nodes inherit the origin of the node that they replace.
#pragma once

#include <functional>
#include <string>

#include "ir/graph.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::kernels {

class Rewriter {
 public:
  Rewriter(ir::Graph& graph, const Sizes& sizes) : graph_(graph), sizes_(sizes) {}

  /// Replaces each node by what `replace` adds for it. A node for which that returns false stays, after what was added.
  void rewrite(const std::function<bool(const ir::Node&)>& replace);

  const ir::Graph& graph() const { return graph_; }
  const Sizes& sizes() const { return sizes_; }
  /// By value, since adding a node moves the graph's types.
  ir::Type type(const ir::Arg& value) const { return graph_.type(value); }
  /// Of a pointwise op on `args`, whose tensors have one rank.
  ir::Shape broadcast_sizes(const ir::ArgList& args) const;

  /// A value that a later node defines.
  ir::ValueId declare(ir::Type type) { return graph_.add_value(std::move(type)); }
  void append(ir::Node node) { nodes_.push_back(std::move(node)); }
  void define(std::string op, ir::ArgList args, std::vector<ir::ValueId> results);
  ir::Ref add(std::string op, ir::ArgList args, ir::Type type);

 private:
  ir::Graph& graph_;
  const Sizes& sizes_;
  std::vector<ir::Node> nodes_;
  ir::Origin origin_;
};

}  // namespace fxfarm::kernels
