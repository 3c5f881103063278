#include "passes/liveness.hpp"

#include <algorithm>

#include "ir/raising.hpp"
#include "passes/built_in.hpp"

namespace fxfarm::passes {
namespace {

bool has_effect(const ir::Node& node) {
  return node.effect != ir::Effect::pure || std::ranges::any_of(node.regions, [](const ir::Graph& region) {
           return std::ranges::any_of(region.nodes, has_effect);
         });
}

bool raises_somewhere(const ir::Graph& graph, const ir::Node& node) {
  return ir::may_raise(graph, node) || std::ranges::any_of(node.regions, [](const ir::Graph& region) {
           return std::ranges::any_of(region.nodes,
                                      [&](const ir::Node& inner) { return raises_somewhere(region, inner); });
         });
}

/// Marks the symbols of `type` as bound, and returns whether any was not yet.
bool bind_symbols(const ir::Type& type, std::vector<bool>& unbound) {
  bool binds = false;
  const auto bind = [&](const ir::Expr& expr) {
    if (expr.is_constant()) return;
    ir::each_leaf(expr, [&](const ir::Expr& leaf) {
      if (!leaf.is_symbol()) return;
      binds = binds || unbound[leaf.value()];
      unbound[leaf.value()] = false;
    });
  };
  std::ranges::for_each(type.sizes, bind);
  std::ranges::for_each(type.strides, bind);
  bind(type.offset);
  bind(type.value);
  return binds;
}

}  // namespace

std::vector<bool> pinned_nodes(const ir::Graph& graph, const std::vector<ir::Symbol>& symbols) {
  std::vector<bool> pinned;
  for (const ir::Node& node : graph.nodes) pinned.push_back(has_effect(node));
  if (std::ranges::none_of(symbols, &ir::Symbol::data_dependent)) return pinned;

  std::vector<bool> unbound;
  for (const ir::Symbol& symbol : symbols) unbound.push_back(symbol.data_dependent);
  // Inputs do not count: a tangent has such a symbol in its type, and arrives after the forward pass needs it.
  for (std::size_t n = 0; n < graph.nodes.size(); ++n) {
    for (const ir::ValueId result : graph.nodes[n].results) {
      if (bind_symbols(graph.type(result), unbound)) pinned[n] = true;
    }
  }
  return pinned;
}

std::vector<bool> required_nodes(const ir::Graph& graph, const std::vector<ir::Symbol>& symbols) {
  std::vector<bool> required = pinned_nodes(graph, symbols);
  for (std::size_t n = 0; n < graph.nodes.size(); ++n) {
    const ir::Node& node = graph.nodes[n];
    if (node.origin.phase != ir::Phase::backward && raises_somewhere(graph, node)) required[n] = true;
  }
  return required;
}

void mark_ancestors(const ir::Graph& graph, const std::vector<ir::ValueId>& values, std::vector<bool>& needed) {
  std::vector<bool> read(graph.types.size());
  for (const ir::ValueId value : values) read[value] = true;
  for (std::size_t n = graph.nodes.size(); n-- > 0;) {
    const ir::Node& node = graph.nodes[n];
    needed[n] =
        needed[n] || std::ranges::any_of(node.results, [&](ir::ValueId result) -> bool { return read[result]; });
    if (!needed[n]) continue;
    for (const ir::ValueId operand : ir::operands_of(node)) read[operand] = true;
  }
}

bool remove_dead_nodes(ir::Graph& graph, const std::vector<ir::Symbol>& symbols) {
  std::vector<bool> needed = required_nodes(graph, symbols);
  mark_ancestors(graph, ir::values_in(graph.outputs), needed);
  const ir::Node* first = graph.nodes.data();
  return std::erase_if(graph.nodes, [&](const ir::Node& node) { return !needed[&node - first]; }) > 0;
}

bool remove_dead_code(ir::Graph& graph, const PassContext& context) {
  return remove_dead_nodes(graph, context.program.symbols);
}

}  // namespace fxfarm::passes
