#include "passes/built_in.hpp"

#include <algorithm>
#include <set>

#include "ir/ops.hpp"
#include "ir/parts.hpp"
#include "kernels/lowering/windows.hpp"
#include "kernels/lowering/write_ops.hpp"
#include "passes/rewriter.hpp"
#include "passes/writes/versions.hpp"

namespace fxfarm::passes {

using namespace kernels;

namespace {

using ir::Junction;

/// A term that takes more ops than this sums many slices itself, and stays in its part.
constexpr int most_ops_moved = 8;

/// The position of the values that the op spreads over its first argument.
std::optional<int> spread_argument(const Node& node) {
  if (node.op == "aten.select_scatter.default" || node.op == "aten.slice_scatter.default") return 1;
  if (node.op == "aten.index_put.default") return 2;
  if (node.op == "aten.index_add.default" || node.op == "aten.scatter_add.default") return 3;
  return std::nullopt;
}

class Narrower {
 public:
  Narrower(ir::Graph& graph, const Sizes& sizes)
      : graph_(graph),
        old_(graph),
        sizes_(sizes),
        uses_(old_, sizes),
        parts_(ir::parts_of_values(graph)),
        rewriter_(graph) {}

  bool run() {
    std::ptrdiff_t count = 0;
    for (const Node& node : old_.nodes) count += std::ranges::count(sparse_terms(node), true);
    if (count < shortest_chain) return false;
    rewriter_.redefine([&](const Node& node) { return narrow(node); });
    drop_moved_nodes();
    return true;
  }

 private:
  const Node& producer(ValueId value) const { return old_.nodes[uses_.producer(value)]; }

  /// For each term, if the node is a junction without a tangent.
  std::vector<bool> sparse_terms(const Node& node) const {
    if (node.op != ir::junction_op) return {};
    const Junction junction(node);
    if (std::ranges::count(junction.sources, Junction::caller) > 0) return {};
    std::vector<bool> sparse;
    for (const ValueId term : junction.terms) {
      sparse.push_back(is_sparse(term) && old_.type(term).dtype == old_.type(node.results[0]).dtype);
    }
    return sparse;
  }

  bool is_sparse(ValueId value) const {
    int room = most_ops_moved;
    return is_sparse(value, room);
  }

  bool is_sparse(ValueId value, int& room) const {
    if (uses_.producer(value) < 0 || --room < 0 || old_.type(value).is_foreign()) return false;
    const Node& node = producer(value);
    const auto sparse = [&](const ir::Arg& arg) { return arg.is_value() && is_sparse(arg.value(), room); };
    if (uses_.owner(value) != value) return uses_.is_whole(value) && node.results.size() == 1 && sparse(node.args[0]);
    if (node.op == "aten.add.Tensor") return sparse(node.args[0]) && sparse(node.args[1]);
    const std::optional<int> spread = spread_argument(node);
    if (!spread || !node.args[*spread].is_value() || !is_zeros(old_, uses_, node.args[0].value())) return false;
    const auto is_index_from_gradient = [&](ValueId operand) {
      return operand != node.args[0].value() && operand != node.args[*spread].value() && parts_[operand] != ir::no_part;
    };
    return uses_.producer(node.args[*spread].value()) >= 0 && !sizes_.data_dependent(old_.type(node.args[*spread])) &&
           std::ranges::none_of(ir::operands_of(node), is_index_from_gradient);
  }

  Ref receive(const Junction& junction, const ir::Type& like) {
    const ValueId sum = rewriter_.declare(packed(like, sizes_));
    rewriter_.append(
        {.op = std::string(ir::junction_op), .args = junction.args(), .results = {sum}, .effect = ir::Effect::ordered});
    return {sum};
  }

  /// Computes a sparse value again behind junctions like `route`, which lacks only its term.
  Ref moved(ValueId value, const Junction& route) {
    Node node = producer(value);
    moved_.insert(value);
    if (const std::optional<int> spread = spread_argument(node)) {
      const ir::Type whole = old_.type(value);
      const ValueId values = node.args[*spread].value();
      Junction junction = route;
      junction.terms = {values};
      node.args[0] = rewriter_.add("aten.full.default", {whole.sizes, 0, whole.dtype, {}, {}, {}}, whole);
      node.args[*spread] = is_sparse(values) ? moved(values, route) : receive(junction, old_.type(values));
    } else {
      for (ir::Arg& arg : node.args) {
        if (arg.is_value()) arg = moved(arg.value(), route);
      }
    }
    const ValueId result = node.results[0] = rewriter_.declare(old_.type(value));
    rewriter_.append(std::move(node));
    return {result};
  }

  bool narrow(const Node& node) {
    const std::vector<bool> sparse = sparse_terms(node);
    if (std::ranges::count(sparse, true) == 0) return false;
    const Junction junction(node);
    const ir::Type& type = old_.type(node.results[0]);
    Junction rest;
    rest.part = junction.part;
    Junction route = rest;
    std::vector<Ref> terms;
    for (std::size_t k = 0; k < sparse.size(); ++k) {
      route.sources = {junction.sources[k]};
      if (sparse[k]) {
        terms.push_back(moved(junction.terms[k], route));
      } else {
        rest.terms.push_back(junction.terms[k]);
        rest.sources.push_back(junction.sources[k]);
      }
    }
    if (!rest.terms.empty()) terms.insert(terms.begin(), receive(rest, type));
    Ref sum = terms[0];
    for (const Ref term : std::span(terms).subspan(1))
      sum = add_backward("aten.add.Tensor", {sum, term, 1}, rewriter_.declare(type));
    add_backward("aten.clone.default", {sum, {}}, node.results[0]);
    return true;
  }

  Ref add_backward(const char* op, ir::ArgList args, ValueId result) {
    rewriter_.append(
        {.op = op, .args = std::move(args), .results = {result}, .origin = {.phase = ir::Phase::backward}});
    return {result};
  }

  void drop_moved_nodes() {
    std::vector<bool> is_read(graph_.types.size());
    for (const ValueId output : ir::values_in(graph_.outputs)) is_read[output] = true;
    std::vector<Node> kept;
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
      if (node->results.size() == 1 && moved_.contains(node->results[0]) && !is_read[node->results[0]]) continue;
      for (const ValueId operand : ir::operands_of(*node)) is_read[operand] = true;
      kept.push_back(std::move(*node));
    }
    graph_.nodes.assign(std::move_iterator(kept.rbegin()), std::move_iterator(kept.rend()));
  }

  ir::Graph& graph_;
  /// The rewriter takes the nodes out of the graph.
  const ir::Graph old_;
  const Sizes& sizes_;
  Uses uses_;
  std::vector<ir::Part> parts_;
  Rewriter rewriter_;
  std::set<ValueId> moved_;
};

}  // namespace

bool narrow_junctions(ir::Program& program, const PassContext& context) {
  if (!program.backward) return false;
  const std::vector<Node>& nodes = program.backward->nodes;
  const auto spreads = std::ranges::count_if(nodes, [](const Node& node) { return spread_argument(node).has_value(); });
  if (spreads < shortest_chain || std::ranges::count(nodes, ir::junction_op, &Node::op) == 0) return false;
  const Sizes sizes(context.program.symbols);
  return Narrower(*program.backward, sizes).run();
}

}  // namespace fxfarm::passes
