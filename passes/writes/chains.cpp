#include "passes/built_in.hpp"

#include <algorithm>
#include <set>

#include "ir/ops.hpp"
#include "kernels/lowering/rules.hpp"
#include "kernels/lowering/windows.hpp"
#include "kernels/lowering/write_ops.hpp"
#include "passes/writes/forms.hpp"
#include "passes/writes/readers.hpp"
#include "passes/writes/versions.hpp"

namespace fxfarm::passes {

using namespace kernels;

namespace {

using Versions = std::vector<std::optional<Version>>;

/// The values that a version's edits read.
std::vector<ValueId> sources_of(const Version& version) {
  std::vector<ValueId> sources;
  for (const Edit& edit : version.edits) {
    const std::vector<ValueId> read = edit.kind == Edit::Kind::call
                                          ? ir::values_in({edit.node->args.begin() + 1, edit.node->args.end()})
                                          : std::vector{edit.source};
    sources.insert(sources.end(), read.begin(), read.end());
  }
  return sources;
}

/// Decides which versions are written in place, and what is left of the graph then.
class Chains {
 public:
  Chains(const ir::Graph& graph, const Uses& uses, Versions versions, std::span<const ir::Mutation> mutations)
      : graph_(graph), uses_(uses), versions_(std::move(versions)), links_(versions_.size()) {
    for (std::size_t at = 0; at < versions_.size(); ++at) link(at);
    for (std::size_t k = 0; k < mutations.size(); ++k) {
      const ValueId input = graph.inputs.at(mutations[k].input);
      const int last = version_in(graph.outputs[k].value());
      if (mutations[k].differentiable || last < 0 || links_[last].start != input) continue;
      links_[last].after = shortest_chain;
      updated_inputs_.insert(input);
    }
    choose();
  }

  /// Null for a node that stays as it is.
  const Version* chosen(int at) const { return versions_[at] ? &*versions_[at] : nullptr; }
  /// The result and the base of each chosen node.
  std::vector<std::pair<ValueId, ValueId>> links() const {
    std::vector<std::pair<ValueId, ValueId>> pairs;
    for (std::size_t at = 0; at < versions_.size(); ++at) {
      if (versions_[at]) pairs.emplace_back(graph_.nodes[at].results[0], versions_[at]->base);
    }
    return pairs;
  }
  const std::set<ValueId>& updated_inputs() const { return updated_inputs_; }

  /// The nodes that are still needed. A write waits for the readers of its base, if nothing needs it before them.
  std::vector<int> order() const {
    const int count = static_cast<int>(graph_.nodes.size());
    std::vector<int> first_need(graph_.types.size(), count);
    std::vector<int> last_read(graph_.types.size(), -1);
    for (int at = count - 1; at >= 0; --at) {
      if (!links_[at].is_needed) continue;
      const Node& node = graph_.nodes[at];
      const auto need = [&](ValueId value, int time) { first_need[value] = std::min(first_need[value], time); };
      if (chosen(at)) need(chosen(at)->base, first_need[node.results[0]]);
      for (const ValueId value : chosen(at) ? sources_of(*chosen(at)) : operands_read(graph_, node)) {
        need(value, at);
        if (!ir::is_view(node)) last_read[uses_.root(value)] = std::max(last_read[uses_.root(value)], at);
      }
    }
    std::vector<int> times(count);
    std::vector<int> order;
    for (int at = 0; at < count; ++at) {
      times[at] = at;
      if (links_[at].is_needed) order.push_back(at);
      if (!chosen(at)) continue;
      const ValueId base = chosen(at)->base;
      const int base_time = uses_.producer(base) < 0 ? 0 : times[uses_.producer(base)];
      const int wanted = std::max({at, base_time, last_read[uses_.root(base)] + 1});
      times[at] = std::min(wanted, first_need[graph_.nodes[at].results[0]]);
    }
    std::ranges::stable_sort(order, {}, [&](int at) { return times[at]; });
    return order;
  }

 private:
  /// By node.
  struct Link {
    /// The root of the tensor that the chain starts from.
    ValueId start = -1;
    /// The edits up to its own, and the most that follow those.
    int until = 0;
    int after = 0;
    bool is_needed = false;
  };

  /// The node that makes the version which the value is all of, or -1.
  int version_in(ValueId value) const {
    const int at = uses_.is_whole(value) ? uses_.producer(uses_.root(value)) : -1;
    return at >= 0 && versions_[at] ? at : -1;
  }

  void link(std::size_t at) {
    std::optional<Version>& version = versions_[at];
    if (version && !ir::is_dense(result_of(graph_, graph_.nodes[at]))) version.reset();
    if (version && result_of(graph_, graph_.nodes[at]).offset != 0) version.reset();
    if (!version) return;
    const int before = version_in(version->base);
    const ValueId start = uses_.is_whole(version->base) ? uses_.root(version->base) : -1;
    links_[at] = before < 0 ? Link{.start = start} : links_[before];
    links_[at].until += static_cast<int>(version->edits.size());
  }

  /// Other nodes may be there for an effect or an error.
  bool may_go(int at) const {
    const Node& node = graph_.nodes[at];
    if (in_place_overload(node.op) && uses_.reads(node.results[0]).empty()) return false;
    const ir::OpInfo* op = ir::find_op(node.op);
    const bool moves_only = op != nullptr && (op->kind == ir::OpKind::view || op->prim == ir::Prim::cast);
    return node.effect == ir::Effect::pure && (versions_[at] || moves_only || is_scatter(node));
  }

  void choose() {
    std::vector<bool> is_read(graph_.types.size());
    for (const ValueId output : ir::values_in(graph_.outputs)) is_read[output] = true;
    for (int at = static_cast<int>(graph_.nodes.size()) - 1; at >= 0; --at) {
      const Node& node = graph_.nodes[at];
      Link& link = links_[at];
      link.is_needed =
          !may_go(at) || std::ranges::any_of(node.results, [&](ValueId value) -> bool { return is_read[value]; });
      if (!link.is_needed || link.until + link.after < shortest_chain) versions_[at].reset();
      if (!link.is_needed) continue;
      const Version* version = chosen(at);
      for (const ValueId value : version ? sources_of(*version) : operands_read(graph_, node)) is_read[value] = true;
      if (!version) continue;
      is_read[version->base] = true;
      if (const int before = version_in(version->base); before >= 0) {
        links_[before].after = std::max(links_[before].after, link.after + static_cast<int>(version->edits.size()));
      }
    }
  }

  const ir::Graph& graph_;
  const Uses& uses_;
  Versions versions_;
  std::vector<Link> links_;
  std::set<ValueId> updated_inputs_;
};

class Restater {
 public:
  Restater(const ir::Graph& graph, const Uses& uses, const Sizes& sizes)
      : old_(graph), uses_(uses), sizes_(sizes), new_{graph.types, graph.inputs, {}, graph.outputs} {}

  void keep(Node node) {
    origin_ = node.origin;
    if (borrows_shape(old_, node)) node.args[0] = stand_in(old_.type(node.args[0]));
    new_.nodes.push_back(std::move(node));
  }

  void write(const Version& version, const Node& node) {
    origin_ = node.origin;
    const Type& result = result_of(old_, node);
    Ref whole = start_of(version.base, result);
    if (version.edits.empty()) add(write_op, {whole}, result);
    for (const Edit& edit : version.edits) {
      const Ref window = add(window_op, {whole}, edit.window);
      whole = add(write_op, {whole, window, piece_for(edit, window)}, result);
    }
    new_.nodes.back().results = node.results;
  }

  ir::Graph finish() { return std::move(new_); }

 private:
  Ref add(std::string_view op, ir::ArgList args, Type type) {
    const ValueId result = new_.add_value(std::move(type));
    new_.nodes.push_back({.op = std::string(op), .args = std::move(args), .results = {result}, .origin = origin_});
    return {result};
  }

  /// The tensor that lent its shape may be gone, or overwritten.
  Ref stand_in(const Type& lender) {
    const Type type = packed(lender, sizes_);
    return add("aten.empty_strided.default", {type.sizes, type.strides, type.dtype, {}, {}, {}}, type);
  }

  /// Each chain gets zeros of its own.
  Ref start_of(ValueId base, const Type& result) {
    if (const Node* fill = uniform_fill_of(old_, uses_, base)) {
      return add("aten.full.default", {result.sizes, ir::fill_value(*fill), result.dtype, {}, {}, {}}, result);
    }
    if (uses_.is_whole(base) && ir::same_layout(old_.type(base), result)) return {base};
    return add("aten.clone.default", {Ref{base}, {}}, result);
  }

  Ref piece_for(const Edit& edit, Ref window) {
    if (edit.kind == Edit::Kind::call) {
      ir::ArgList args = edit.node->args;
      args[0] = window;
      return add(edit.node->op, std::move(args), packed(edit.window, sizes_));
    }
    Ref values{edit.source};
    if (edit.kind == Edit::Kind::add) values = add("aten.add.Tensor", {window, values, 1}, packed(edit.window, sizes_));
    Type spread = edit.window;
    spread.offset = 0;
    const Ref piece = add(piece_op, {values}, std::move(spread));
    if (can_lower(new_, new_.nodes.back(), sizes_)) return piece;
    new_.nodes.pop_back();
    return add("aten.clone.default", {values, {}}, packed(new_.type(values.id), sizes_));
  }

  const ir::Graph& old_;
  const Uses& uses_;
  const Sizes& sizes_;
  ir::Graph new_;
  ir::Origin origin_;
};

}  // namespace

bool restate_chains(ir::Graph& graph, const PassContext& context) {
  const Sizes sizes(context.program.symbols);
  const auto mutations = updates_in_place(context.program, graph);
  const std::size_t old_count = graph.nodes.size();
  spell_out_gradients(graph);
  if (std::ranges::none_of(graph.nodes, is_scatter)) return false;
  copy_returned_gradients(graph, sizes);
  drop_copies_of_views(graph, sizes);
  const Uses uses(graph, sizes);
  const auto find_chains = [&] { return Chains(graph, uses, find_versions(graph, uses, sizes), mutations); };
  Chains first = find_chains();
  const auto links = first.links();
  if (links.empty()) return graph.nodes.size() != old_count;
  const Chains chains = keep_layouts(graph, sizes, links) ? find_chains() : std::move(first);
  Restater restater(graph, uses, sizes);
  for (const int at : chains.order()) {
    const Version* version = chains.chosen(at);
    version ? restater.write(*version, graph.nodes[at]) : restater.keep(graph.nodes[at]);
  }
  graph = restater.finish();
  settle_readers(graph, sizes, chains.updated_inputs());
  return true;
}

}  // namespace fxfarm::passes
