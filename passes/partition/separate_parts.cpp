#include "passes/built_in.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <unordered_map>
#include <utility>

#include "ir/error.hpp"
#include "ir/parts.hpp"

namespace fxfarm::passes {
namespace {

using ir::Junction;
using ir::Part;
using ir::ValueId;

bool is_junction(const ir::Node& node) { return node.op == ir::junction_op; }

template <class Rename>
void rename(ir::ArgList& args, const Rename& new_name) {
  for (ir::Arg& arg : args) {
    ir::each_atom(arg, [&](ir::Arg& atom) {
      if (atom.is_value()) atom = ir::Ref{new_name(atom.value())};
    });
  }
}

ir::Type without_offset(ir::Type type) {
  type.offset = 0;
  return type;
}

/// A user's pass may have changed a tangent before its junction, or combined the gradients of several parts. Such work
/// gets parts of its own, so that again nothing enters a part but through a junction.
class Mender {
 public:
  Mender(ir::Graph& graph, std::span<const ValueId> tangents) : graph_(graph), tangents_(tangents) {
    for (const ir::Node& node : graph.nodes) {
      if (is_junction(node)) unused_part_ = std::max(unused_part_, Junction(node).part + 1);
    }
  }

  void run() {
    receive_tangents();
    receive_mixed_operands();
  }

 private:
  ValueId receive(ValueId value, Part source, Part part) {
    Junction junction;
    junction.terms = {value};
    junction.sources = {source};
    junction.part = part;
    const ValueId sum = graph_.add_value(without_offset(graph_.type(value)));
    graph_.nodes.push_back(
        {.op = std::string(ir::junction_op), .args = junction.args(), .results = {sum}, .effect = ir::Effect::ordered});
    return sum;
  }

  void receive_tangents() {
    std::vector<int> uses(graph_.types.size());
    std::vector<int> junctions(graph_.types.size());
    for (const ValueId output : ir::values_in(graph_.outputs)) ++uses[output];
    for (const ir::Node& node : graph_.nodes) {
      for (const ValueId operand : ir::operands_of(node)) ++(is_junction(node) ? junctions : uses)[operand];
    }
    std::vector<ir::Node> nodes = std::exchange(graph_.nodes, {});
    std::map<ValueId, ValueId> sums;
    for (const ValueId tangent : tangents_) {
      if (uses[tangent] > 0 || junctions[tangent] != 1)
        sums[tangent] = receive(tangent, Junction::caller, unused_part_++);
    }
    const auto received = [&](ValueId value) { return sums.contains(value) ? sums[value] : value; };
    for (ir::Node& node : nodes) rename(graph_.nodes.emplace_back(std::move(node)).args, received);
    rename(graph_.outputs, received);
  }

  void receive_mixed_operands() {
    const std::vector<Part> parts = ir::parts_of_values(graph_);
    std::map<ValueId, ValueId> sums;
    for (ir::Node& node : std::exchange(graph_.nodes, {})) {
      Part joined = ir::no_part;
      for (const ValueId operand : ir::operands_of(node)) joined = ir::join(joined, parts[operand]);
      if (joined == ir::several_parts && !is_junction(node)) {
        rename(node.args, [&](ValueId value) {
          if (parts[value] < 0) return value;
          if (!sums.contains(value)) sums[value] = receive(value, parts[value], unused_part_);
          return sums[value];
        });
      }
      graph_.nodes.push_back(std::move(node));
    }
  }

  ir::Graph& graph_;
  std::span<const ValueId> tangents_;
  Part unused_part_ = 0;
};

class Separator {
 public:
  Separator(const ir::Graph& graph, const ir::Convention& convention)
      : graph_(graph),
        convention_(convention),
        part_of_(ir::parts_of_values(graph)),
        producers_(ir::producers(graph)),
        outer_{.types = graph.types, .inputs = graph.inputs, .outputs = graph.outputs} {}

  ir::Graph run() && {
    assign_nodes();
    find_final_sums();
    for (auto& [index, junction] : junctions_) assign_terms(index, junction);
    for (std::size_t i = 0; i < outer_.outputs.size(); ++i) assign_gradient(i);
    for (const Part part : flow_order()) add_part(pieces_[part]);
    return std::move(outer_);
  }

 private:
  /// A value that leaves a part.
  struct Export {
    ValueId value = 0;
    /// What stands for it outside. It has the layout in which it is wanted.
    ValueId outer = 0;
  };
  struct Piece {
    /// Indices of nodes.
    std::vector<int> junctions;
    std::vector<int> nodes;
    std::vector<Export> exports;
    std::set<Part> feeds;
    int feeders = 0;
  };

  bool is_tangent(ValueId value) const {
    return std::ranges::count(std::span(graph_.inputs).last(convention_.tangents.size()), value) > 0;
  }

  void assign_nodes() {
    // What has an effect but needs no gradient, as noise in a custom backward, runs with what follows it.
    std::vector<int> waiting;
    Part latest = ir::no_part;
    for (int n = 0; n < std::ssize(graph_.nodes); ++n) {
      const ir::Node& node = graph_.nodes[n];
      if (is_junction(node)) {
        latest = junctions_.try_emplace(n, node).first->second.part;
        pieces_[latest].junctions.push_back(n);
        continue;
      }
      Part part = ir::no_part;
      for (const ValueId operand : ir::operands_of(node)) part = ir::join(part, part_of_[operand]);
      if (part != ir::no_part || node.effect != ir::Effect::pure) waiting.push_back(n);
      if (part == ir::no_part) continue;
      latest = part;
      std::ranges::copy(std::exchange(waiting, {}), std::back_inserter(pieces_[part].nodes));
    }
    std::ranges::copy(waiting, std::back_inserter(pieces_[latest].nodes));
  }

  /// The sums that only go to arguments need no layout.
  void find_final_sums() {
    for (const ValueId output : ir::values_in(graph_.outputs)) {
      if (part_of_[output] != ir::no_part && pieces_[part_of_[output]].nodes.empty()) final_sums_.insert(output);
    }
  }

  /// What follows from no gradient, as zeros do, is computed by the part that the tracer named.
  Part owner(ValueId value, Part named) const {
    if (part_of_[value] != ir::no_part) return part_of_[value];
    return pieces_.contains(named) ? named : pieces_.begin()->first;
  }

  ValueId add_export(Part part, ValueId value, const ir::Type& wanted) {
    return pieces_[part].exports.emplace_back(Export{value, outer_.add_value(without_offset(wanted))}).outer;
  }

  void assign_terms(int index, Junction& junction) {
    const ValueId sum = graph_.nodes[index].results[0];
    for (std::size_t k = 0; k < junction.terms.size(); ++k) {
      ValueId& term = junction.terms[k];
      if (producers_[term] < 0 && is_tangent(term)) continue;
      const Part source = junction.sources[k] = owner(term, junction.sources[k]);
      term = add_export(source, term, graph_.type(final_sums_.contains(sum) ? term : sum));
      if (pieces_[source].feeds.insert(junction.part).second) ++pieces_[junction.part].feeders;
    }
  }

  void assign_gradient(std::size_t argument) {
    ir::Arg& output = outer_.outputs[argument];
    if (!output.is_value()) return;
    const Part named = convention_.gradient_parts.empty() ? ir::no_part : convention_.gradient_parts[argument];
    output = ir::Ref{add_export(owner(output.value(), named), output.value(), graph_.type(output))};
  }

  std::vector<Part> flow_order() {
    std::vector<Part> order;
    for (const auto& [part, piece] : pieces_) {
      if (piece.feeders == 0) order.push_back(part);
    }
    for (std::size_t next = 0; next < order.size(); ++next) {
      for (const Part fed : pieces_[order[next]].feeds) {
        if (--pieces_[fed].feeders == 0) order.push_back(fed);
      }
    }
    if (order.size() == pieces_.size()) return order;
    throw ir::Error(ir::ErrorKind::unsupported, "a pass has made two parts of the backward graph depend on each other");
  }

  /// The piece's nodes, with those that need no gradient and that they read; and the saved values that all these read.
  std::pair<std::set<int>, std::set<ValueId>> closure(const Piece& piece) const {
    std::set<int> nodes;
    std::set<ValueId> saved;
    std::vector<int> pending;
    const auto need = [&](ValueId value) {
      if (producers_[value] < 0) {
        saved.insert(value);
      } else if (part_of_[value] == ir::no_part) {
        pending.push_back(producers_[value]);
      }
    };
    pending = piece.nodes;
    for (const Export& each : piece.exports) need(each.value);
    while (!pending.empty()) {
      const int n = pending.back();
      pending.pop_back();
      if (nodes.insert(n).second) std::ranges::for_each(ir::operands_of(graph_.nodes[n]), need);
    }
    return {std::move(nodes), std::move(saved)};
  }

  void add_part(const Piece& piece) {
    ir::Node call{.op = std::string(ir::part_op), .effect = ir::Effect::ordered};
    ir::Graph& region = call.regions.emplace_back();
    std::unordered_map<ValueId, ValueId> names;
    const auto define = [&](ValueId value) { return names[value] = region.add_value(graph_.type(value)); };
    const auto take = [&](ValueId value) {
      call.args.emplace_back(ir::Ref{value});
      region.inputs.push_back(define(value));
    };

    const auto [nodes, saved] = closure(piece);
    std::ranges::for_each(saved, take);
    for (const int n : piece.junctions) {
      ir::Node& junction = outer_.nodes.emplace_back(graph_.nodes[n]);
      junction.args = junctions_.at(n).args();
      take(junction.results[0]);
    }
    for (const int n : nodes) {
      ir::Node& node = region.nodes.emplace_back(graph_.nodes[n]);
      rename(node.args, [&](ValueId value) { return names.at(value); });
      for (ValueId& result : node.results) result = define(result);
    }
    for (const auto& [value, outer] : piece.exports) {
      ValueId output = names.at(value);
      const ir::Type& wanted = outer_.type(outer);
      // Here the copy fuses with what computes the gradient. The part that takes it would copy it by itself.
      if (!wanted.is_foreign() && !graph_.type(value).is_foreign() && !ir::same_layout(graph_.type(value), wanted)) {
        const ValueId source = std::exchange(output, region.add_value(wanted));
        region.nodes.push_back({.op = "aten.clone.default", .args = {ir::Ref{source}, {}}, .results = {output}});
      }
      region.outputs.emplace_back(ir::Ref{output});
      call.results.push_back(outer);
    }
    outer_.nodes.push_back(std::move(call));
  }

  const ir::Graph& graph_;
  const ir::Convention& convention_;
  std::vector<Part> part_of_;
  std::vector<int> producers_;
  /// By the index of its node.
  std::map<int, Junction> junctions_;
  std::map<Part, Piece> pieces_;
  std::set<ValueId> final_sums_;
  ir::Graph outer_;
};

}  // namespace

bool separate_parts(ir::Program& program, const PassContext& /*context*/) {
  if (!program.backward || std::ranges::none_of(program.backward->nodes, is_junction)) return false;
  ir::Graph& backward = *program.backward;
  Mender(backward, std::span(backward.inputs).last(program.convention.tangents.size())).run();
  backward = Separator(backward, program.convention).run();
  return true;
}

}  // namespace fxfarm::passes
