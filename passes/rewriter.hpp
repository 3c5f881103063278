// The way to change a graph. New nodes inherit the origin of the node that they replace, so hints, source lines and
// phases survive every pass without its author's help.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.hpp"

namespace fxfarm::passes {

class Rewriter;

/// A value for each result of a node.
using Replacement = std::vector<ir::ValueId>;
/// Sees a node whose arguments are already rewritten. Returning nothing keeps the node, and drops what was emitted.
using Rule = std::function<std::optional<Replacement>(Rewriter&, const ir::Node&)>;

/// Applies `rule` to each node in order, but not inside regions, and returns whether any was replaced.
///
/// A replacement must have the sizes and dtype of the old result, and is given its strides. An existing value may stand
/// in only where `can_stand_for` says so; otherwise it is copied.
bool rewrite(ir::Graph& graph, const Rule& rule);

class Rewriter {
 public:
  explicit Rewriter(ir::Graph& graph);

  /// For a pass that defines the old results itself, in any layout, rather than naming values for them. Each node gives
  /// way to what `replace` adds for it. If that returns false, the node stays, after what was added. Returns whether
  /// anything was replaced or added.
  bool redefine(const std::function<bool(const ir::Node&)>& replace);

  /// Until the end, its nodes are the old ones, and of those that have stayed only a husk is left.
  const ir::Graph& graph() const { return graph_; }
  /// Valid until the next `emit`, as is the result of `producer`.
  const ir::Type& type(ir::ValueId value) const { return graph_.type(value); }
  ir::Type type(const ir::Arg& value) const { return graph_.type(value); }
  /// Null for an input.
  const ir::Node* producer(ir::ValueId value) const;
  /// The input or fresh tensor whose memory the value is in.
  ir::ValueId root(ir::ValueId value) const { return facts_[value].root; }
  /// Whether the caller of the graph gets to see the value's memory: through an output, or through a custom op with
  /// an effect, which may keep it.
  bool escapes(ir::ValueId value) const { return facts_[root(value)].escapes; }
  /// Whether a program could not tell if `old` were replaced by `value`, given that they hold the same numbers.
  bool can_stand_for(ir::ValueId value, ir::ValueId old) const;

  /// Adds a node with one result before the current node. `args` holds every argument of the op's schema.
  ir::ValueId emit(std::string op, ir::ArgList args, ir::Type result);
  /// Adds the op of `node` again, with other arguments and new results of the same types.
  Replacement emit_like(const ir::Node& node, ir::ArgList args);
  /// `emit`, for use as an argument.
  ir::Ref add(std::string op, ir::ArgList args, ir::Type result) {
    return {emit(std::move(op), std::move(args), std::move(result))};
  }

  /// A value that a later node defines.
  ir::ValueId declare(ir::Type type);
  void define(std::string op, ir::ArgList args, std::vector<ir::ValueId> results);
  /// The node keeps its own origin.
  void append(ir::Node node);

 private:
  friend bool rewrite(ir::Graph& graph, const Rule& rule);

  struct Facts {
    ir::ValueId root = 0;
    ir::ValueId renamed = 0;
    int producer = -1;
    bool escapes = false;
    bool is_output = false;
    bool viewed = false;
    bool undefined = false;
  };

  bool apply(const Rule& rule, const ir::Node& node);
  void replace(ir::ValueId old, ir::ValueId value, ir::ValueId first_new);
  void rename(ir::Arg& arg) const;

  ir::Graph& graph_;
  std::vector<Facts> facts_;
  std::vector<ir::Node> nodes_;
  /// Of the node that is being replaced.
  const ir::Origin* origin_ = nullptr;
};

}  // namespace fxfarm::passes
