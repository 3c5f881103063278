// Minimum cuts, by Dinic's algorithm.
#pragma once

#include <cstdint>
#include <vector>

namespace fxfarm::passes {

class FlowNetwork {
 public:
  /// An edge that no cut contains. The finite capacities must sum to less.
  static constexpr std::int64_t infinite = INT64_MAX / 2;

  explicit FlowNetwork(int vertices) : edges_of_(static_cast<std::size_t>(vertices)) {}
  void add_edge(int from, int to, std::int64_t capacity);
  /// For each vertex, whether it is on the sink's side of the minimum cut that is nearest to the sink. Every path from
  /// the source to the sink must have a finite edge.
  std::vector<bool> sink_side(int source, int sink);

 private:
  /// Edge e ^ 1 is the reverse of edge e.
  struct Edge {
    int to;
    std::int64_t spare;
  };

  std::vector<int> distances_to(int sink) const;
  void saturate_shortest_paths(int source, int sink, const std::vector<int>& distance);

  std::vector<Edge> edges_;
  std::vector<std::vector<int>> edges_of_;
};

}  // namespace fxfarm::passes
