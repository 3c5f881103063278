// A collective runs in the background from its call to its `wait_tensor`. Tracing leaves nothing between the two.
#include <algorithm>
#include <deque>
#include <set>

#include "ir/ops.hpp"
#include "kernels/products/product_op.hpp"
#include "passes/built_in.hpp"

namespace fxfarm::passes {
namespace {

/// About a layer of a transformer. Work from further on would keep its results alive for too long.
constexpr int furthest_work = 48;

bool is_wait(const ir::Node& node) { return node.op == "_c10d_functional.wait_tensor.default"; }
bool is_collective(const ir::Node& node) { return node.op.starts_with("_c10d_functional."); }

bool is_heavy(const ir::Node& node) {
  if (node.op == ir::fused_op) return std::ranges::any_of(node.regions[0].nodes, is_heavy);
  return node.op == kernels::products::product_op || ir::kind_of(node) == ir::OpKind::heavy;
}

class Scheduler {
 public:
  explicit Scheduler(const ir::Graph& graph)
      : graph_(graph), producers_(ir::producers(graph)), is_placed_(graph.nodes.size()) {}

  std::vector<int> run() {
    for (int at = 0; at < std::ssize(graph_.nodes); ++at) {
      const ir::Node& node = graph_.nodes[at];
      if (is_placed_[at]) continue;
      // Other effects may be meant to come after a collective, as a barrier or a print is.
      const bool needs_all = node.effect == ir::Effect::ordered && !is_collective(node);
      while (!open_waits_.empty() && (needs_all || !needs_only(at, {}))) end_oldest_wait(at);
      if (is_heavy(node)) start_collective_early(at);
      is_wait(node) ? open_waits_.push_back(at) : place(at);
    }
    while (!open_waits_.empty()) end_oldest_wait(static_cast<int>(graph_.nodes.size()));
    return std::move(order_);
  }

 private:
  std::vector<int> lacking_producers(int at) const {
    std::vector<int> lacking;
    for (const ir::ValueId operand : ir::operands_of(graph_.nodes[at])) {
      if (producers_[operand] >= 0 && !is_placed_[producers_[operand]]) lacking.push_back(producers_[operand]);
    }
    return lacking;
  }

  /// Beside the nodes that are placed.
  bool needs_only(int at, const std::set<int>& nodes) const {
    return std::ranges::all_of(lacking_producers(at), [&](int producer) { return nodes.contains(producer); });
  }

  void place(int at) {
    if (is_placed_[at]) return;
    for (const int producer : lacking_producers(at)) place(producer);
    is_placed_[at] = true;
    order_.push_back(at);
    if (is_heavy(graph_.nodes[at])) covered_until_ = open_waits_.empty() ? covered_until_ : open_waits_.back();
  }

  void end_oldest_wait(int next) {
    if (open_waits_.front() > covered_until_) bring_work_forward(next);
    const int wait = open_waits_.front();
    open_waits_.pop_front();
    place(wait);
  }

  /// The first heavy node that needs nothing with an effect, and so no open wait.
  void bring_work_forward(int next) {
    const int end = std::min(next + furthest_work, static_cast<int>(graph_.nodes.size()));
    std::set<int> free;
    for (int at = next; at < end; ++at) {
      const ir::Node& node = graph_.nodes[at];
      if (is_placed_[at] || node.effect != ir::Effect::pure || !needs_only(at, free)) continue;
      if (is_heavy(node)) return place(at);
      free.insert(at);
    }
  }

  /// The next collective, if it needs no heavy node from `next` on.
  void start_collective_early(int next) {
    const int end = std::min(next + furthest_work, static_cast<int>(graph_.nodes.size()));
    std::set<int> light;
    for (int at = next; at < end; ++at) {
      const ir::Node& node = graph_.nodes[at];
      if (is_placed_[at]) continue;
      const bool is_ready = needs_only(at, light);
      if (node.effect != ir::Effect::pure) {
        if (is_ready && is_collective(node) && !is_wait(node)) place(at);
        return;
      }
      if (is_ready && !is_heavy(node)) light.insert(at);
    }
  }

  const ir::Graph& graph_;
  const std::vector<int> producers_;
  std::vector<bool> is_placed_;
  std::vector<int> order_;
  std::deque<int> open_waits_;
  /// The open waits up to this one have heavy work before them.
  int covered_until_ = -1;
};

}  // namespace

bool overlap_collectives(ir::Graph& graph, const PassContext& context) {
  // A size that depends on data ties nodes together without an operand.
  const bool has_late_sizes = std::ranges::any_of(context.program.symbols, &ir::Symbol::data_dependent);
  if (has_late_sizes || std::ranges::none_of(graph.nodes, is_wait)) return false;
  const std::vector<int> order = Scheduler(graph).run();
  std::vector<ir::Node> nodes;
  for (const int at : order) nodes.push_back(std::move(graph.nodes[at]));
  graph.nodes = std::move(nodes);
  return !std::ranges::is_sorted(order);
}

}  // namespace fxfarm::passes
