#include "kernels/fusion/groups.hpp"

#include <algorithm>
#include <map>

#include "ir/ops.hpp"
#include "kernels/fusion/clustering.hpp"
#include "kernels/lowering/rules.hpp"

namespace fxfarm::kernels {
namespace {

class GroupBuilder {
 public:
  explicit GroupBuilder(const Roles& roles) : roles_(roles), graph_(roles.graph) {}

  ir::Node build(const Action& action) {
    std::vector<int> members;
    for (const Definition& definition : action.cluster.definitions)
      members.insert(members.end(), definition.nodes.begin(), definition.nodes.end());
    std::ranges::sort(members);
    members.erase(std::unique(members.begin(), members.end()), members.end());

    group_.origin = graph_.nodes[members.back()].origin;
    for (const int member : members) add_inputs(graph_.nodes[member], members);
    for (const int member : members) add_member(member);
    for (const ir::ValueId output : action.outputs) region_.outputs.emplace_back(ir::Ref{inner_.at(output)});
    group_.results = action.outputs;
    group_.regions.push_back(std::move(region_));
    return std::move(group_);
  }

 private:
  /// Inside the group, offsets count from the first element of an operand.
  ir::ValueId define(ir::ValueId value) {
    ir::Type type = graph_.type(value);
    type.offset = type.offset - graph_.type(roles_.base[value]).offset;
    return inner_[value] = region_.add_value(std::move(type));
  }

  void add_inputs(const ir::Node& node, const std::vector<int>& members) {
    for (const ir::ValueId operand : data_operands(graph_, node)) {
      if (inner_.contains(operand) || std::ranges::binary_search(members, roles_.producer[operand])) continue;
      region_.inputs.push_back(define(operand));
      group_.args.emplace_back(ir::Ref{operand});
    }
  }

  /// Stands for a tensor that only lends its shape, so that the group does not wait for it or keep it alive.
  ir::ValueId stand_in(const ir::Type& like) {
    ir::Type type = like;
    type.offset = 0;
    const ir::ValueId value = region_.add_value(std::move(type));
    region_.nodes.push_back({.op = "aten.empty_strided.default",
                             .args = {like.sizes, like.strides, like.dtype, {}, {}, {}},
                             .results = {value}});
    return value;
  }

  void add_member(int at) {
    ir::Node node = graph_.nodes[at];
    for (ir::Arg& arg : node.args) {
      ir::each_atom(arg, [&](ir::Arg& atom) {
        if (!atom.is_value()) return;
        const auto known = inner_.find(atom.value());
        atom = ir::Ref{known == inner_.end() ? stand_in(graph_.type(atom)) : known->second};
      });
    }
    for (ir::ValueId& result : node.results) result = define(result);
    if (roles_.of_node[at] != Role::view) {
      std::erase_if(group_.origin.hints, [&](const auto& hint) {
        const auto own = node.origin.hints.find(hint.first);
        return own == node.origin.hints.end() || own->second != hint.second;
      });
    }
    region_.nodes.push_back(std::move(node));
  }

  const Roles& roles_;
  const ir::Graph& graph_;
  ir::Node group_{.op = std::string(ir::fused_op)};
  ir::Graph region_;
  std::map<ir::ValueId, ir::ValueId> inner_;
};

}  // namespace

ir::Graph group_nodes(const ir::Graph& graph, const Sizes& sizes) {
  const Roles roles = assign_roles(graph, sizes);
  ir::Graph grouped{.types = graph.types, .inputs = graph.inputs, .outputs = graph.outputs};

  // A view stays outside the groups only for a call or an output, and is taken just before it is needed.
  std::vector<bool> taken(graph.nodes.size());
  const auto take_views = [&](const ir::ArgList& args) {
    for (ir::ValueId value : ir::values_in(args)) {
      const auto first = std::ssize(grouped.nodes);
      while (roles.has(value, Role::view) && !taken[roles.producer[value]]) {
        taken[roles.producer[value]] = true;
        value = grouped.nodes.emplace_back(graph.nodes[roles.producer[value]]).args[0].value();
      }
      std::reverse(grouped.nodes.begin() + first, grouped.nodes.end());
    }
  };

  for (const Action& action : cluster_graph(roles)) {
    if (action.call) take_views(graph.nodes[*action.call].args);
    grouped.nodes.push_back(action.call ? graph.nodes[*action.call] : GroupBuilder(roles).build(action));
  }
  take_views(graph.outputs);
  return grouped;
}

}  // namespace fxfarm::kernels
