// The graph: nodes in execution order, each defining typed values once.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "ir/arg.hpp"
#include "ir/type.hpp"

namespace fxfarm::ir {

/// A key's value is canonical JSON text (sorted keys, no spaces), so equal hints compare equal.
using Hints = std::map<std::string, std::string>;

/// Where a node of a joint graph belongs. The partitioner may repeat a `forward` node in the backward graph.
FXFARM_ENUM(Phase, forward, backward, only_forward);
/// What activation checkpointing asks for a node's results.
FXFARM_ENUM(Checkpoint, free, save, recompute);
/// `random` and `ordered` nodes are never removed, merged, repeated or moved past each other.
FXFARM_ENUM(Effect, pure, random, ordered);

/// What a node hands on to the nodes that replace it.
struct Origin {
  /// "file:line" in the user's program. It is in no key and affects no generated code.
  std::string source;
  Hints hints;
  /// At Dynamo's level: the hints for this node's backward ops, merged over `hints`.
  Hints backward_hints;
  Phase phase = Phase::forward;
  Checkpoint checkpoint = Checkpoint::free;
  FXFARM_FIELDS(Origin, source, hints, backward_hints, phase, checkpoint);

  /// The value of a hint that is JSON `true` or `false`.
  std::optional<bool> flag(const std::string& key) const;
  /// Whether a hint asks for ATen's own bits.
  bool is_exact() const { return flag("exact") == true; }
};

struct Keyword {
  std::string name;
  Arg value;
  FXFARM_FIELDS(Keyword, name, value);
};

struct Graph;

struct Node {
  /// At ATen level "namespace.name.overload", such as "aten.add.Tensor" and "aten.relu.default". At Dynamo's level
  /// "method.view", "operator.add" or a function's import path. The names "fxfarm.*" are listed in ir/ops.hpp.
  std::string op;
  /// At ATen level: every argument of the schema, in its order, defaults filled in. Numbers may stand for tensors.
  ArgList args;
  /// Only at Dynamo's level.
  std::vector<Keyword> keywords;
  /// Tuples and lists of results are flattened. An undefined tensor has the type `none`.
  std::vector<ValueId> results;
  /// Nested graphs. They see no value of their parent, but share its symbols.
  std::vector<Graph> regions;
  Effect effect = Effect::pure;
  /// For an op outside the op table: its results alias its first argument.
  bool view = false;
  /// For a custom op that mutates: the positions of those arguments. The node is still pure in them: the op runs on
  /// copies, which follow its own results, a result for each tensor.
  std::vector<std::int32_t> mutates;
  Origin origin;
  FXFARM_FIELDS(Node, op, args, keywords, results, regions, effect, view, mutates, origin);

  /// Operands by the names that the op table gives them.
  bool takes(std::string_view operand) const;
  const Arg& arg(std::string_view operand) const;
  Arg& arg(std::string_view operand) { return const_cast<Arg&>(std::as_const(*this).arg(operand)); }
};

/// At ATen level a graph mutates nothing, and has no nodes for arithmetic on sizes: those are `Expr` arguments.
/// Which outputs share memory with inputs or with each other is part of its meaning.
struct Graph {
  /// By `ValueId`. Entries that nothing defines are allowed, and `compact` removes them.
  std::vector<Type> types;
  std::vector<ValueId> inputs;
  std::vector<Node> nodes;
  /// Values, numbers or None.
  ArgList outputs;
  FXFARM_FIELDS(Graph, types, inputs, nodes, outputs);

  ValueId add_value(Type type);
  const Type& type(ValueId id) const { return types[static_cast<std::size_t>(id)]; }
  const Type& type(const Arg& arg) const { return type(arg.value()); }
};

/// The values in arguments, in order, with repeats.
std::vector<ValueId> operands_of(const Node& node);
std::vector<ValueId> values_in(const ArgList& args);
/// For each value, the index of the node that defines it, or -1.
std::vector<int> producers(const Graph& graph);
/// For each value, the indices of the nodes that read it, ascending and distinct. Outputs do not count.
std::vector<std::vector<int>> users(const Graph& graph);
/// Whether the node's results alias its first argument.
bool is_view(const Node& node);
/// For each value, the input or fresh tensor whose memory it is in; itself if it is no view.
std::vector<ValueId> storage_roots(const Graph& graph);
/// Numbers the values in order of definition and drops unused types, in regions too.
void compact(Graph& graph);

}  // namespace fxfarm::ir
