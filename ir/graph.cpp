#include "ir/graph.hpp"

#include <numeric>
#include <utility>

#include "ir/ops.hpp"
#include "ir/program.hpp"

namespace fxfarm::ir {
namespace {

void append_values(std::vector<ValueId>& values, const Arg& arg) {
  each_atom(arg, [&](const Arg& atom) {
    if (const auto* ref = atom.get<Ref>()) values.push_back(ref->id);
  });
}

}  // namespace

std::optional<bool> Origin::flag(const std::string& key) const {
  const auto hint = hints.find(key);
  if (hint == hints.end() || (hint->second != "true" && hint->second != "false")) return std::nullopt;
  return hint->second == "true";
}

ValueId Graph::add_value(Type type) {
  types.push_back(std::move(type));
  return static_cast<ValueId>(types.size() - 1);
}

std::vector<ValueId> values_in(const ArgList& args) {
  std::vector<ValueId> values;
  for (const Arg& arg : args) append_values(values, arg);
  return values;
}

std::vector<ValueId> operands_of(const Node& node) {
  std::vector<ValueId> values = values_in(node.args);
  for (const Keyword& keyword : node.keywords) append_values(values, keyword.value);
  return values;
}

std::vector<int> producers(const Graph& graph) {
  std::vector<int> producer(graph.types.size(), -1);
  for (int n = 0; n < std::ssize(graph.nodes); ++n) {
    for (const ValueId result : graph.nodes[n].results) producer[result] = n;
  }
  return producer;
}

std::vector<std::vector<int>> users(const Graph& graph) {
  std::vector<std::vector<int>> readers(graph.types.size());
  for (int n = 0; n < std::ssize(graph.nodes); ++n) {
    for (const ValueId operand : operands_of(graph.nodes[n])) {
      if (readers[operand].empty() || readers[operand].back() != n) readers[operand].push_back(n);
    }
  }
  return readers;
}

bool is_view(const Node& node) {
  return (node.view || kind_of(node) == OpKind::view) && !node.args.empty() && node.args.front().is_value();
}

std::vector<ValueId> storage_roots(const Graph& graph) {
  std::vector<ValueId> roots(graph.types.size());
  std::iota(roots.begin(), roots.end(), 0);
  for (const Node& node : graph.nodes) {
    if (!is_view(node)) continue;
    for (const ValueId result : node.results) roots[result] = roots[node.args.front().value()];
  }
  return roots;
}

void compact(Graph& graph) {
  std::vector<Type> old_types = std::exchange(graph.types, {});
  std::vector<ValueId> renamed(old_types.size(), -1);
  const auto define = [&](ValueId& id) { id = renamed[id] = graph.add_value(std::move(old_types[id])); };
  const auto rename = [&](Arg& arg) {
    each_atom(arg, [&](Arg& atom) {
      if (auto* ref = std::get_if<Ref>(&atom.data)) ref->id = renamed[ref->id];
    });
  };
  for (ValueId& input : graph.inputs) define(input);
  for (Node& node : graph.nodes) {
    for (Arg& arg : node.args) rename(arg);
    for (Keyword& keyword : node.keywords) rename(keyword.value);
    for (ValueId& result : node.results) define(result);
    for (Graph& region : node.regions) compact(region);
  }
  for (Arg& output : graph.outputs) rename(output);
}

std::vector<std::int64_t> Program::samples() const {
  std::vector<std::int64_t> values;
  for (const Symbol& symbol : symbols) values.push_back(symbol.sample);
  return values;
}

}  // namespace fxfarm::ir
