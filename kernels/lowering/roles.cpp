#include "kernels/lowering/roles.hpp"

#include <algorithm>
#include <climits>
#include <numeric>
#include <utility>

#include "ir/ops.hpp"
#include "ir/raising.hpp"
#include "kernels/lowering/rules.hpp"
#include "kernels/lowering/views.hpp"
#include "kernels/lowering/write_ops.hpp"

namespace fxfarm::kernels {
namespace {

/// Bounds the depth of recursion and the size of a definition. Definitions of a longer chain are fused again as
/// clusters.
constexpr int max_inlined_ops = 32;
/// Repeating this many plain vector operations costs less than a store and a load that miss the first cache.
constexpr int max_repeated_ops = 6;
/// Recomputing pays while it reads little more than the stored result would take: one operand and broadcasts.
constexpr double max_repeated_traffic = 1.5;

struct Readers {
  int count = 0;
  int last = -1;
  /// The one that stands last in the graph.
  int latest = -1;
  /// Some reader needs each element several times.
  bool broadcast = false;
  /// Some reader slides windows over it that overlap. No loop can be hoisted out of those.
  bool overlapped = false;
  /// Some reader cannot compute the elements itself.
  bool need_definition = false;
  /// Some reader may leave elements out, were it to compute them itself.
  bool partial = false;
};

/// Of computing one element, with all that is inlined into it.
struct Cost {
  int ops = 0;
  bool slow = false;
  std::vector<ir::ValueId> reads;
};

bool is_slow(const ir::Node& node) {
  using enum ir::Prim;
  const auto prim = ir::find_op(node.op)->prim;
  return prim && ((*prim >= sqrt && *prim <= cos) || (*prim >= div && *prim <= fmod));
}

/// Whether the node reads its first operand across the grain of its result.
bool transposes(const ir::Graph& graph, const ir::Node& node, const Sizes& sizes) {
  if (ir::kind_of(node) == ir::OpKind::fill || !node.args[0].is_value()) return false;
  const ir::Type& operand = graph.type(node.args[0]);
  const std::vector<int> order = sizes.memory_order(result_of(graph, node));
  return !order.empty() && operand.rank() == result_of(graph, node).rank() && operand.sizes[order.back()] != 1 &&
         operand.strides[order.back()] != 1 && operand.strides[order.back()] != 0;
}

bool overlaps(ir::Type view, const ir::Type& base, const Sizes& sizes) {
  for (int dim = 0; dim < view.rank(); ++dim) {
    if (view.strides[dim] == 0) view.sizes[dim] = 1;
  }
  return sizes.elements(view) > sizes.elements(base);
}

bool is_padding(const ir::Node& node) { return node.op == "aten.constant_pad_nd.default"; }

class Assigner {
 public:
  explicit Assigner(Roles& roles)
      : roles_(roles),
        graph_(roles.graph),
        overwrites_(graph_),
        readers_(graph_.types.size()),
        costs_(graph_.types.size()) {}

  void run() {
    for (const ir::Node& node : graph_.nodes) roles_.of_node.push_back(first_role(node));
    for (const ir::ValueId output : ir::values_in(graph_.outputs)) roles_.in_memory[roles_.base[output]] = true;
    for (int at = std::ssize(graph_.nodes) - 1; at >= 0; --at) note_reads(at);
    for (int at = 0; at < std::ssize(graph_.nodes); ++at) {
      if (roles_.of_node[at] == Role::inlined && needs_definition(graph_.nodes[at])) roles_.of_node[at] = Role::defined;
    }
  }

 private:
  Role first_role(const ir::Node& node) {
    if (!is_transparent_view(graph_, node, roles_.sizes))
      return can_lower(graph_, node, roles_.sizes) ? Role::inlined : Role::call;
    for (const ir::ValueId result : node.results) roles_.base[result] = roles_.base[node.args[0].value()];
    return Role::view;
  }

  bool is_read(ir::ValueId value) const { return roles_.in_memory[value] || readers_[value].count > 0; }

  void note_reads(int at) {
    const ir::Node& node = graph_.nodes[at];
    Role& role = roles_.of_node[at];
    // A fill is left over where only its shape was used.
    if ((role == Role::inlined || ir::kind_of(node) == ir::OpKind::fill) && !is_read(node.results[0]) &&
        !ir::may_raise(graph_, node)) {
      role = Role::unused;
    } else if (role == Role::call) {
      for (const ir::ValueId operand : ir::operands_of(node)) roles_.in_memory[roles_.base[operand]] = true;
    } else if (role == Role::inlined) {
      for (const ir::ValueId operand : data_operands(graph_, node)) note_read(at, operand);
    }
  }

  void note_read(int at, ir::ValueId operand) {
    const ir::ValueId base = roles_.base[operand];
    Readers& readers = readers_[base];
    if (std::exchange(readers.last, at) != at) ++readers.count;
    readers.latest = std::max(readers.latest, at);
    if (!roles_.has(base, Role::inlined)) return;

    const ir::Node& node = graph_.nodes[at];
    const Sizes& sizes = roles_.sizes;
    const std::int64_t reads = sizes.elements(graph_.type(reads_once(node) ? operand : node.results[0]));
    readers.broadcast |= reads > sizes.elements(graph_.type(base));
    readers.overlapped |=
        (operand != base && overlaps(graph_.type(operand), graph_.type(base), sizes)) ||
        (is_padding(node) && readers_[node.results[0]].overlapped && !roles_.in_memory[node.results[0]]);
    readers.need_definition |= !may_share_kernel(node, graph_.nodes[roles_.producer[base]]) ||
                               (operand != base && !map_view(graph_.type(operand), graph_.type(base), sizes));
    readers.partial |= !is_computed_whole(node) || !reads_all_of(graph_, node, operand, sizes) || !shows_base(operand);
  }

  bool is_computed_whole(const ir::Node& node) const {
    const ir::ValueId value = node.results[0];
    return !readers_[value].partial || roles_.in_memory[value] || ir::kind_of(node) == ir::OpKind::reduction ||
           ir::may_raise(graph_, node);
  }

  /// Whether the views that lead to `value` leave out no element of its base.
  bool shows_base(ir::ValueId value) const {
    while (value != roles_.base[value]) {
      const ir::Node& view = graph_.nodes[roles_.producer[value]];
      const ir::ValueId source = view.args[0].value();
      if (!shows_all(view, graph_.type(value), graph_.type(source), roles_.sizes)) return false;
      value = source;
    }
    return true;
  }

  Cost cost_of(const ir::Node& node) const {
    Cost cost{.ops = 1, .slow = is_slow(node) || transposes(graph_, node, roles_.sizes)};
    for (const ir::ValueId operand : data_operands(graph_, node)) {
      const ir::ValueId base = roles_.base[operand];
      if (!roles_.has(base, Role::inlined)) {
        cost.reads.push_back(base);
        continue;
      }
      const Cost& inner = costs_[base];
      cost.ops += inner.ops;
      cost.slow |= inner.slow;
      cost.reads.insert(cost.reads.end(), inner.reads.begin(), inner.reads.end());
    }
    std::ranges::sort(cost.reads);
    cost.reads.erase(std::unique(cost.reads.begin(), cost.reads.end()), cost.reads.end());
    return cost;
  }

  bool reads_little(const Cost& cost, const ir::Type& result) const {
    const Sizes& sizes = roles_.sizes;
    double bytes = 0;
    for (const ir::ValueId read : cost.reads) {
      const ir::Type& type = graph_.type(read);
      bytes += static_cast<double>(std::min(sizes.elements(type), sizes.elements(result)) * ir::byte_size(type.dtype));
    }
    return bytes <= max_repeated_traffic * static_cast<double>(sizes.bytes(result));
  }

  bool needs_definition(const ir::Node& node) {
    const ir::ValueId value = node.results[0];
    const Readers& readers = readers_[value];
    if (roles_.in_memory[value] || readers.need_definition || ir::kind_of(node) == ir::OpKind::reduction) return true;
    // Eager meets a bad index or a zero divisor wherever it lies.
    if ((readers.count == 0 || readers.partial) && ir::may_raise(graph_, node)) return true;
    if (readers.overlapped && !is_padding(node) && ir::kind_of(node) != ir::OpKind::fill) return true;
    const Cost& cost = costs_[value] = cost_of(node);
    const auto is_gone = [&](ir::ValueId read) {
      return overwrites_.write_over(read).value_or(INT_MAX) < readers.latest;
    };
    if (std::ranges::any_of(cost.reads, is_gone)) return true;
    if (readers.count == 1 && !readers.broadcast) return cost.ops > max_inlined_ops;
    return cost.slow || cost.ops > max_repeated_ops || !reads_little(cost, graph_.type(value));
  }

  Roles& roles_;
  const ir::Graph& graph_;
  Overwrites overwrites_;
  std::vector<Readers> readers_;
  std::vector<Cost> costs_;
};

}  // namespace

Roles assign_roles(const ir::Graph& graph, const Sizes& sizes) {
  Roles roles{.graph = graph,
              .sizes = sizes,
              .producer = ir::producers(graph),
              .base = std::vector<ir::ValueId>(graph.types.size()),
              .in_memory = std::vector<bool>(graph.types.size())};
  std::iota(roles.base.begin(), roles.base.end(), 0);
  Assigner(roles).run();
  return roles;
}

}  // namespace fxfarm::kernels
