#include "kernels/fusion/clustering.hpp"

#include <algorithm>
#include <map>

#include "kernels/fusion/align.hpp"
#include "kernels/lowering/body.hpp"
#include "kernels/lowering/write_ops.hpp"

namespace fxfarm::kernels {
namespace {

/// Past these, a kernel spills registers, outruns the prefetchers and is slow to compile, and so gains nothing.
constexpr std::size_t max_cluster_ops = 256;
constexpr std::size_t max_cluster_definitions = 24;
constexpr std::size_t max_cluster_inputs = 24;
/// A sibling is sought among this many of a tensor's latest readers, and this many nodes back. Fusing with a more
/// distant one would keep results alive for long.
constexpr std::size_t max_siblings = 4;
constexpr int max_sibling_distance = 96;
/// Threads and vectors share out only the parallel loops of a nest that sweeps twice. It is too small for threads
/// anyway, or has rows enough, or has many columns that are short enough to stay in the cache between sweeps.
constexpr std::int64_t max_serial_elements = 1 << 16;
constexpr std::int64_t min_parallel_rows = 16;
constexpr std::int64_t min_parallel_columns = 128;
constexpr std::int64_t max_column_length = 1024;
/// The room between the times of two neighbouring nodes, for clusters that must move between them.
constexpr std::int64_t ticks_per_node = 1 << 16;

/// An action, while it may still be merged.
struct Unit {
  Action action;
  /// It is later than that of each unit in `needs`, so sorting by it gives a valid order.
  std::int64_t time = 0;
  std::vector<int> needs;
  std::vector<int> needed_by;
  /// Itself, until it is merged into another.
  int leader = 0;
};

std::vector<ir::ValueId> loaded_by(const Cluster& cluster) {
  std::vector<ir::ValueId> values;
  for (const Definition& definition : cluster.definitions) {
    for (const Op& op : definition.ops) {
      if (op.is(ir::InstrKind::load)) values.push_back(op.instr.buffer);
    }
  }
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
  return values;
}

bool fit_together(const Cluster& a, const Cluster& b) {
  std::size_t ops = 0;
  std::vector<ir::ValueId> inputs;
  std::ranges::set_union(loaded_by(a), loaded_by(b), std::back_inserter(inputs));
  for (const Cluster* cluster : {&a, &b}) {
    for (const Definition& definition : cluster->definitions) {
      ops += definition.ops.size();
      std::erase(inputs, definition.value);
    }
  }
  return ops <= max_cluster_ops && a.definitions.size() + b.definitions.size() <= max_cluster_definitions &&
         inputs.size() <= max_cluster_inputs;
}

bool may_sweep_again(const Alignment& alignment, const Sizes& sizes) {
  const Axes& axes = alignment.axes;
  double parallel = 1;
  double reduced = 1;
  for (const ir::Loop& axis : axes)
    (axis.reduction ? reduced : parallel) *= static_cast<double>(sizes.estimate(axis.extent));
  if (parallel * reduced <= max_serial_elements) return true;
  if (alignment.second.back().stride(static_cast<int>(axes.size()) - 1) == 0) return false;  // It would transpose.
  if (axes.back().reduction) return parallel >= min_parallel_rows;
  return parallel >= min_parallel_columns && reduced <= max_column_length;
}

class Clusterer {
 public:
  explicit Clusterer(const Roles& roles)
      : roles_(roles),
        graph_(roles.graph),
        overwrites_(graph_),
        writer_(graph_.types.size(), -1),
        readers_(graph_.types.size()) {}

  std::vector<Action> run() {
    for (int at = 0; at < std::ssize(graph_.nodes); ++at) {
      if (roles_.of_node[at] == Role::call) add_call(at);
      if (roles_.of_node[at] == Role::defined) add_definition(at);
    }
    return actions();
  }

 private:
  int leader(int unit) {
    while (units_[unit].leader != unit) unit = units_[unit].leader = units_[units_[unit].leader].leader;
    return unit;
  }

  int add_unit(int at, Action action, const std::vector<ir::ValueId>& operands) {
    const int id = static_cast<int>(units_.size());
    Unit unit{.action = std::move(action), .time = (at + 1) * ticks_per_node, .leader = id};
    for (const ir::ValueId operand : operands) {
      if (const int writer = writer_[roles_.base[operand]]; writer >= 0) unit.needs.push_back(leader(writer));
    }
    if (barrier_) unit.needs.push_back(*barrier_);
    if (const auto write = overwrites_.write_of(at)) {
      for (const int reader : old_readers_[*write]) unit.needs.push_back(leader(reader));
    }
    for (const ir::ValueId operand : operands) {
      if (const auto write = overwrites_.write_over(operand)) old_readers_[*write].push_back(id);
    }
    for (const int needed : unit.needs) units_[needed].needed_by.push_back(id);
    for (const ir::ValueId result : graph_.nodes[at].results) writer_[result] = id;
    units_.push_back(std::move(unit));
    return id;
  }

  void add_call(int at) {
    const ir::Node& node = graph_.nodes[at];
    const int id = add_unit(at, {.call = at}, ir::operands_of(node));
    const auto binds = [&](ir::ValueId result) { return roles_.sizes.data_dependent(graph_.type(result)); };
    if (std::ranges::any_of(node.results, binds) || node.effect == ir::Effect::ordered) barrier_ = id;
  }

  void add_definition(int at) {
    Cluster cluster = lower_definition(roles_, at);
    const std::vector<ir::ValueId> loaded = loaded_by(cluster);
    const int id = add_unit(at, {.cluster = std::move(cluster)}, loaded);

    // The latest producer goes first: while it stays apart, it stands between this definition and the earlier ones.
    std::vector<int> partners = units_[id].needs;
    std::ranges::sort(partners, std::greater(), [&](int unit) { return std::pair(units_[unit].time, unit); });
    for (const ir::ValueId value : loaded) {
      std::vector<int>& readers = readers_[value];
      for (auto reader = readers.rbegin(); reader != readers.rend(); ++reader) {
        const std::int64_t distance = (at + 1) - units_[leader(*reader)].time / ticks_per_node;
        if (distance <= max_sibling_distance) partners.push_back(*reader);
      }
      if (readers.size() == max_siblings) readers.erase(readers.begin());
      readers.push_back(id);
    }
    for (bool grew = true; grew;) {
      grew = false;
      for (const int partner : partners) grew |= try_merge(leader(partner), leader(id));
    }
  }

  /// A time after all that the two units need and before all that needs them. Without one, merging might close a cycle.
  std::optional<std::int64_t> common_time(int a, int b) {
    const auto outside = [&](int unit) { return leader(unit) != a && leader(unit) != b; };
    std::int64_t after = 0;
    std::int64_t before = INT64_MAX;
    for (const int unit : {a, b}) {
      for (const int other : units_[unit].needs) {
        if (outside(other)) after = std::max(after, units_[leader(other)].time);
      }
    }
    for (const int unit : {a, b}) {
      for (const int other : units_[unit].needed_by) {
        if (outside(other)) before = std::min(before, units_[leader(other)].time);
        if (before <= after + 1) return std::nullopt;
      }
    }
    const auto [earlier, later] = std::minmax(units_[a].time, units_[b].time);
    if (earlier > after) return earlier;
    return later < before ? later : after + 1;
  }

  bool try_merge(int a, int b) {
    Unit& first = units_[a];
    Unit& second = units_[b];
    if (a == b || first.action.call) return false;
    const auto node_of = [&](const Unit& unit) -> auto& {
      return graph_.nodes[unit.action.cluster.definitions[0].nodes.back()];
    };
    if (!may_share_kernel(node_of(first), node_of(second))) return false;
    if (!fit_together(first.action.cluster, second.action.cluster)) return false;
    auto alignment = align(first.action.cluster, second.action.cluster);
    if (!alignment || (alignment->sweeps_again && !may_sweep_again(*alignment, roles_.sizes))) return false;
    const auto time = common_time(a, b);
    if (!time) return false;

    first.action.cluster =
        merge(std::move(first.action.cluster), std::move(second.action.cluster), std::move(*alignment));
    first.time = *time;
    first.needs.insert(first.needs.end(), second.needs.begin(), second.needs.end());
    first.needed_by.insert(first.needed_by.end(), second.needed_by.begin(), second.needed_by.end());
    second = {.leader = a};
    return true;
  }

  std::vector<Action> actions() {
    std::vector<bool> escapes = roles_.in_memory;
    std::vector<int> order;
    for (int id = 0; id < std::ssize(units_); ++id) {
      if (leader(id) != id) continue;
      order.push_back(id);
      for (const ir::ValueId value : loaded_by(units_[id].action.cluster)) {
        if (writer_[value] >= 0 && leader(writer_[value]) != id) escapes[value] = true;
      }
    }
    std::ranges::stable_sort(order, {}, [&](int id) { return units_[id].time; });
    std::vector<Action> actions;
    for (const int id : order) {
      Action& action = actions.emplace_back(std::move(units_[id].action));
      for (const Definition& definition : action.cluster.definitions) {
        if (escapes[definition.value]) action.outputs.push_back(definition.value);
      }
    }
    return actions;
  }

  const Roles& roles_;
  const ir::Graph& graph_;
  Overwrites overwrites_;
  /// By write: the units that read what it replaces. It comes after them, and so does its piece.
  std::map<int, std::vector<int>> old_readers_;
  std::vector<Unit> units_;
  /// By value: the unit that makes it, and the latest clusters that load it.
  std::vector<int> writer_;
  std::vector<std::vector<int>> readers_;
  /// The latest call that binds a symbol or checks an assumption. No later definition moves above it.
  std::optional<int> barrier_;
};

}  // namespace

std::vector<Action> cluster_graph(const Roles& roles) { return Clusterer(roles).run(); }

}  // namespace fxfarm::kernels
