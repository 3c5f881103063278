#include "passes/partition/min_cut.hpp"

#include <algorithm>

namespace fxfarm::passes {
namespace {

constexpr int unreachable = -1;

}  // namespace

void FlowNetwork::add_edge(int from, int to, std::int64_t capacity) {
  edges_of_[from].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({to, capacity});
  edges_of_[to].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({from, 0});
}

std::vector<int> FlowNetwork::distances_to(int sink) const {
  std::vector<int> distance(edges_of_.size(), unreachable);
  std::vector<int> queue = {sink};
  distance[sink] = 0;
  for (std::size_t head = 0; head < queue.size(); ++head) {
    for (const int edge : edges_of_[queue[head]]) {
      const int from = edges_[edge].to;
      if (edges_[edge ^ 1].spare == 0 || distance[from] != unreachable) continue;
      distance[from] = distance[queue[head]] + 1;
      queue.push_back(from);
    }
  }
  return distance;
}

void FlowNetwork::saturate_shortest_paths(int source, int sink, const std::vector<int>& distance) {
  std::vector<std::size_t> tried(edges_of_.size());
  std::vector<int> path;
  while (true) {
    const int vertex = path.empty() ? source : edges_[path.back()].to;
    if (vertex == sink) {
      std::int64_t flow = infinite;
      for (const int edge : path) flow = std::min(flow, edges_[edge].spare);
      for (const int edge : path) {
        edges_[edge].spare -= flow;
        edges_[edge ^ 1].spare += flow;
      }
      path.clear();
    } else if (tried[vertex] < edges_of_[vertex].size()) {
      const int edge = edges_of_[vertex][tried[vertex]];
      const int next = edges_[edge].to;
      const bool dead_end = next != sink && tried[next] == edges_of_[next].size();
      if (edges_[edge].spare > 0 && distance[next] == distance[vertex] - 1 && !dead_end) {
        path.push_back(edge);
      } else {
        ++tried[vertex];
      }
    } else if (path.empty()) {
      return;
    } else {
      path.pop_back();
    }
  }
}

std::vector<bool> FlowNetwork::sink_side(int source, int sink) {
  std::vector<int> distance = distances_to(sink);
  for (; distance[source] != unreachable; distance = distances_to(sink))
    saturate_shortest_paths(source, sink, distance);
  std::vector<bool> side;
  for (const int steps : distance) side.push_back(steps != unreachable);
  return side;
}

}  // namespace fxfarm::passes
