#include "passes/writes/versions.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "ir/ops.hpp"
#include "kernels/lowering/windows.hpp"
#include "kernels/lowering/write_ops.hpp"

namespace fxfarm::passes {

using namespace kernels;

namespace {

using enum Edit::Kind;

/// How many edits are carried from one tensor over to another. It keeps the work linear in the length of a chain.
constexpr std::size_t most_edits_carried = 32;

bool is_copy(const Node& node) { return node.op == "aten.copy.default" || node.op == "aten.clone.default"; }
const ir::Arg& copied_by(const Node& node) { return node.args[node.op == "aten.copy.default" ? 1 : 0]; }

/// Whether the edit adds to its window. Half types are left out, since each term would be rounded to the total's size.
bool only_adds(const Edit& edit) {
  if (edit.kind != call) return edit.kind == add;
  const Node& node = *edit.node;
  const bool accumulates = node.op == "aten.index_put.default" && node.arg("accumulate").boolean();
  return !ir::is_half(edit.window.dtype) &&
         (accumulates || node.op == "aten.index_add.default" || node.op == "aten.scatter_add.default");
}

class Finder {
 public:
  Finder(const ir::Graph& graph, const Uses& uses, const Sizes& sizes) : graph_(graph), uses_(uses), sizes_(sizes) {}

  std::vector<std::optional<Version>> run() {
    for (const Node& node : graph_.nodes) versions_.push_back(is_plain(node) ? version_made_by(node) : std::nullopt);
    return std::move(versions_);
  }

 private:
  /// Sees a tensor, the place of its elements, and the edits that follow it.
  using Stop = std::function<bool(ValueId value, const Type& place, const std::vector<Edit>& later)>;

  const Type& type(ValueId value) const { return graph_.type(value); }

  bool is_plain(const Node& node) const {
    const auto is_memory = [&](ValueId value) {
      return type(value).is_tensor() && !type(value).is_foreign() && !sizes_.data_dependent(type(value));
    };
    return node.results.size() == 1 && node.effect == ir::Effect::pure && is_memory(node.results[0]) &&
           !type(node.results[0]).is_empty() && std::ranges::all_of(ir::operands_of(node), is_memory);
  }

  bool is_like(const ir::Arg& arg, const Type& model) const {
    return arg.is_value() && graph_.type(arg).dtype == model.dtype && graph_.type(arg).sizes == model.sizes;
  }

  bool is_zeros(ValueId value) const { return passes::is_zeros(graph_, uses_, value); }

  bool has_one_reader(ValueId value) const { return uses_.reads(value).size() == 1 && !uses_.escapes(value); }

  ValueId before_copies(ValueId value) const {
    while (uses_.producer(value) >= 0) {
      const Node& node = graph_.nodes[uses_.producer(value)];
      if (!is_copy(node) || !is_plain(node) || !is_like(copied_by(node), type(value))) break;
      value = copied_by(node).value();
    }
    return value;
  }

  std::optional<Version> version_made_by(const Node& node) const {
    const Type& result = type(node.results[0]);
    if (is_copy(node)) return handed_on(copied_by(node), result);
    if (node.args.empty() || !is_like(node.args[0], result)) return std::nullopt;
    const ValueId self = node.args[0].value();
    if (in_place_overload(node.op)) return Version{self, {{.kind = call, .window = result, .node = &node}}};
    if (const auto window = scattered_window(graph_, node, sizes_)) {
      if (graph_.type(node.args[1]).dtype != result.dtype) return std::nullopt;
      return Version{self, assignment(self, result, {assign, *window, node.args[1].value(), &node})};
    }
    const bool sums_gradients = node.op == "aten.add.Tensor" && node.arg("alpha") == ir::Arg(1) &&
                                node.origin.phase == ir::Phase::backward && !node.origin.is_exact();
    if (!sums_gradients || !is_like(node.args[1], result)) return std::nullopt;
    const ValueId other = node.args[1].value();
    const auto left = sparse_terms(self, result);
    const auto right = sparse_terms(other, result);
    if (right && (!left || right->size() <= left->size())) return sum(self, result, *right);
    return left ? std::optional(sum(other, result, *left)) : std::nullopt;
  }

  /// Goes back through the versions that lead to `value`, whose elements belong at `place`, until `stop` holds.
  std::optional<Version> unroll(ValueId value, Type place, const Stop& stop) const {
    std::vector<Edit> edits;
    for (std::size_t turns = 0; !stop(value, place, edits); ++turns) {
      const ValueId owner = uses_.owner(value);
      const int at = uses_.producer(owner);
      if (at < 0 || !versions_[at] || !covers(type(value), type(owner))) return std::nullopt;
      const Version& version = *versions_[at];
      if (std::max(turns, edits.size() + version.edits.size()) > most_edits_carried) return std::nullopt;
      const std::optional<Type> owner_place = moved(type(owner), type(value), place, sizes_);
      if (!owner_place) return std::nullopt;
      edits.insert(edits.begin(), version.edits.begin(), version.edits.end());
      for (Edit& edit : std::span(edits).first(version.edits.size())) {
        std::optional<Type> window = moved(edit.window, type(owner), *owner_place, sizes_);
        if (!window) return std::nullopt;
        edit.window = std::move(*window);
      }
      value = version.base;
      place = *owner_place;
    }
    return Version{value, std::move(edits)};
  }

  /// If what is assigned is the window's old content with edits, as after `x[i][j] = y`, these take its place.
  std::vector<Edit> assignment(ValueId base, const Type& result, Edit edit) const {
    edit.source = before_copies(edit.source);
    const auto is_old_content = [&](ValueId value, const Type& place, const auto& /*later*/) {
      if (is_zeros(base)) return is_zeros(value);
      if (uses_.owner(value) != uses_.owner(base)) return false;
      const std::optional<Type> old = moved(place, result, type(base), sizes_);
      return old && is_same_window(*old, type(value));
    };
    std::optional<Version> inner = unroll(edit.source, edit.window, is_old_content);
    return inner ? std::move(inner->edits) : std::vector{std::move(edit)};
  }

  /// A copy of a tensor that nothing else reads, and that has the copy's layout or is a version of one that has.
  std::optional<Version> handed_on(const ir::Arg& source, const Type& result) const {
    if (!is_like(source, result) || !has_one_reader(source.value())) return std::nullopt;
    const auto has_layout = [&](ValueId value, const Type& place, const auto& /*later*/) {
      return is_same_window(place, result) && ir::same_layout(type(value), result);
    };
    return unroll(source.value(), result, has_layout);
  }

  /// The additions that make the value out of zeros. Several are not taken from a tensor that is made anyway.
  std::optional<std::vector<Edit>> sparse_terms(ValueId value, const Type& result) const {
    bool is_private = true;
    const auto is_start = [&](ValueId base, const auto& /*place*/, const auto& /*later*/) {
      if (is_zeros(base)) return true;
      is_private = is_private && has_one_reader(base);
      return false;
    };
    std::optional<Version> version = unroll(value, result, is_start);
    if (!version || (!is_private && version->edits.size() > 1)) return std::nullopt;
    std::vector<Edit>& edits = version->edits;
    if (!edits.empty() && edits[0].kind == assign) edits[0].kind = add;
    return std::ranges::all_of(edits, only_adds) ? std::optional(std::move(edits)) : std::nullopt;
  }

  Version sum(ValueId base, const Type& result, const std::vector<Edit>& terms) const {
    std::optional<Version> version = terms.size() == 1 ? refill(base, result, terms[0]) : std::nullopt;
    return version ? std::move(*version) : Version{base, terms};
  }

  /// The gradient of a write through two views clears the outer window, and then adds most of it back.
  std::optional<Version> refill(ValueId base, const Type& result, Edit term) const {
    bool is_private = true;
    const auto was_cleared = [&](ValueId value, const Type& place, const std::vector<Edit>& later) {
      if (!later.empty() && !only_adds(later[0])) return is_same_window(place, result);
      is_private = is_private && has_one_reader(value);
      return !is_private;
    };
    std::optional<Version> before = unroll(base, result, was_cleared);
    if (term.kind != add || !before || !is_private) return std::nullopt;
    const Edit& first = before->edits[0];
    const auto rest = std::span(before->edits).subspan(1);
    if (first.kind != assign || !is_zeros(first.source) || !is_same_window(first.window, term.window) ||
        !std::ranges::all_of(rest, only_adds)) {
      return std::nullopt;
    }
    term.kind = assign;
    Version version{before->base, assignment(before->base, result, std::move(term))};
    version.edits.insert(version.edits.end(), rest.begin(), rest.end());
    return version;
  }

  const ir::Graph& graph_;
  const Uses& uses_;
  const Sizes& sizes_;
  std::vector<std::optional<Version>> versions_;
};

}  // namespace

std::vector<std::optional<Version>> find_versions(const ir::Graph& graph, const Uses& uses, const Sizes& sizes) {
  return Finder(graph, uses, sizes).run();
}

const Node* uniform_fill_of(const ir::Graph& graph, const Uses& uses, ValueId value) {
  const int at = uses.producer(uses.owner(value));
  if (at < 0 || ir::kind_of(graph.nodes[at]) != ir::OpKind::fill) return nullptr;
  return ir::fill_value(graph.nodes[at]).is_constant() ? &graph.nodes[at] : nullptr;
}

bool is_zeros(const ir::Graph& graph, const Uses& uses, ValueId value) {
  const Node* fill = uniform_fill_of(graph, uses, value);
  return fill != nullptr && ir::fill_value(*fill).real() == 0 && !std::signbit(ir::fill_value(*fill).real());
}

}  // namespace fxfarm::passes
