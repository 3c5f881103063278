#include "passes/rewriter.hpp"

#include <fmt/core.h>

#include <utility>

#include "ir/error.hpp"

namespace fxfarm::passes {

using ir::ValueId;

Rewriter::Rewriter(ir::Graph& graph) : graph_(graph), facts_(graph.types.size()) {
  const std::vector<ValueId> roots = ir::storage_roots(graph);
  for (ValueId id = 0; id < std::ssize(facts_); ++id) facts_[id] = {.root = roots[id], .renamed = id};
  for (const ValueId output : ir::values_in(graph.outputs)) {
    facts_[output].is_output = true;
    facts_[roots[output]].escapes = true;
  }
  for (const ir::Node& node : graph.nodes) {
    if (node.effect != ir::Effect::ordered || node.op.starts_with("aten.")) continue;
    for (const ValueId operand : ir::operands_of(node)) facts_[roots[operand]].escapes = true;
  }
}

const ir::Node* Rewriter::producer(ValueId value) const {
  const int index = facts_[value].producer;
  return index < 0 ? nullptr : &nodes_[index];
}

bool Rewriter::can_stand_for(ValueId value, ValueId old) const {
  const ir::Type& a = type(value);
  const ir::Type& b = type(old);
  if (a.kind != b.kind || a.dtype != b.dtype || a.exotic != b.exotic || a.on_host != b.on_host ||
      a.offset != b.offset || a.value != b.value || !ir::same_layout(a, b) || facts_[old].is_output) {
    return false;
  }
  return root(value) == root(old) || !escapes(old);
}

ValueId Rewriter::declare(ir::Type type) {
  const ValueId id = graph_.add_value(std::move(type));
  facts_.push_back({.root = id, .renamed = id});
  return id;
}

ValueId Rewriter::emit(std::string op, ir::ArgList args, ir::Type result) {
  const ValueId id = declare(std::move(result));
  define(std::move(op), std::move(args), {id});
  return id;
}

void Rewriter::define(std::string op, ir::ArgList args, std::vector<ValueId> results) {
  append({.op = std::move(op),
          .args = std::move(args),
          .results = std::move(results),
          .origin = origin_ ? *origin_ : ir::Origin()});
}

Replacement Rewriter::emit_like(const ir::Node& node, ir::ArgList args) {
  ir::Node twin = node;
  twin.args = std::move(args);
  for (ValueId& result : twin.results) result = declare(type(result));
  Replacement results = twin.results;
  append(std::move(twin));
  return results;
}

void Rewriter::append(ir::Node node) {
  const bool view = ir::is_view(node);
  if (view) facts_[node.args[0].value()].viewed = true;
  for (const ValueId result : node.results) {
    facts_[result].producer = static_cast<int>(nodes_.size());
    if (view) facts_[result].root = root(node.args[0].value());
  }
  nodes_.push_back(std::move(node));
}

void Rewriter::rename(ir::Arg& arg) const {
  ir::each_atom(arg, [&](ir::Arg& atom) {
    if (!atom.is_value()) return;
    const Facts& facts = facts_[atom.value()];
    atom = facts.undefined ? ir::Arg() : ir::Arg(ir::Ref{facts.renamed});
  });
}

void Rewriter::replace(ValueId old, ValueId value, ValueId first_new) {
  // Any undefined tensor is as good as another, so a rule may hand back the old result.
  if (type(old).kind == ir::TypeKind::none) {
    facts_[old].undefined = true;
    return;
  }
  const ir::Type wanted = type(old);
  if (type(value).dtype != wanted.dtype || type(value).rank() != wanted.rank()) {
    throw ir::Error(ir::ErrorKind::internal,
                    fmt::format("a pass replaced a {} by a {}", ir::to_string(wanted), ir::to_string(type(value))));
  }
  // A fresh tensor that nothing views yet can simply be computed in the old layout.
  const Facts& facts = facts_[value];
  const bool fresh = value >= first_new && facts.root == value && !facts.escapes && root(old) == old;
  if (fresh && (!facts.viewed || ir::same_layout(type(value), wanted))) {
    graph_.types[value] = wanted;
  } else if (!can_stand_for(value, old)) {
    value = emit("aten.clone.default", {ir::Ref{value}, {}}, wanted);
  }
  facts_[old].renamed = value;
  facts_[value].viewed = true;
  facts_[value].is_output |= facts_[old].is_output;
  facts_[root(value)].escapes |= escapes(old);
}

bool Rewriter::redefine(const std::function<bool(const ir::Node&)>& replace) {
  nodes_.reserve(graph_.nodes.size());
  bool replaced = false;
  for (ir::Node& node : graph_.nodes) {
    for (ir::Arg& arg : node.args) rename(arg);
    for (ir::Keyword& keyword : node.keywords) rename(keyword.value);
    origin_ = &node.origin;
    if (replace(node)) {
      replaced = true;
    } else {
      append(std::move(node));
    }
  }
  origin_ = nullptr;
  for (ir::Arg& output : graph_.outputs) rename(output);
  const bool changed = replaced || nodes_.size() != graph_.nodes.size();
  graph_.nodes = std::exchange(nodes_, {});
  return changed;
}

bool Rewriter::apply(const Rule& rule, const ir::Node& node) {
  if (ir::is_view(node)) {
    for (const ValueId result : node.results) facts_[result].root = root(node.args[0].value());
  }
  const std::size_t node_count = nodes_.size();
  const std::size_t value_count = facts_.size();
  const std::optional<Replacement> replacement = rule(*this, node);
  if (!replacement) {
    nodes_.resize(node_count);
    graph_.types.resize(value_count);
    facts_.resize(value_count);
    return false;
  }
  if (replacement->size() != node.results.size()) {
    throw ir::Error(ir::ErrorKind::internal, fmt::format("a pass gave {} values for the {} results of {}",
                                                         replacement->size(), node.results.size(), node.op));
  }
  for (std::size_t i = 0; i < node.results.size(); ++i) {
    replace(node.results[i], (*replacement)[i], static_cast<ValueId>(value_count));
  }
  return true;
}

bool rewrite(ir::Graph& graph, const Rule& rule) {
  Rewriter rewriter(graph);
  return rewriter.redefine([&](const ir::Node& node) { return rewriter.apply(rule, node); });
}

}  // namespace fxfarm::passes
