// A queue in which namespaces take turns, and within each its clients, so that a flood delays only its sender.
#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <string>

namespace fxfarm::actors {

/// Gives each key's queue a turn in order. `Queue` has `push`, `take` and `empty`.
template <class Key, class Queue>
class Rotation {
 public:
  template <class... Rest>
  void push(const Key& key, Rest&&... rest) {
    auto [place, added] = places_.try_emplace(key);
    if (added) place->second = turns_.emplace(turns_.end(), key, Queue{});
    place->second->second.push(std::forward<Rest>(rest)...);
  }

  /// Removes the first item that is `wanted`, and sends its queue to the back.
  template <class Wanted>
  std::optional<std::int64_t> take(const Wanted& wanted) {
    for (auto turn = turns_.begin(); turn != turns_.end(); ++turn) {
      const auto item = turn->second.take(wanted);
      if (!item) continue;
      turns_.splice(turns_.end(), turns_, turn);
      drop_if_empty(turn);
      return item;
    }
    return std::nullopt;
  }

  /// Costs nobody a turn.
  template <class... Rest>
  void erase(const Key& key, const Rest&... rest) {
    const auto turn = places_.at(key);
    turn->second.erase(rest...);
    drop_if_empty(turn);
  }

  bool empty() const { return turns_.empty(); }

 private:
  using Turns = std::list<std::pair<Key, Queue>>;

  void drop_if_empty(typename Turns::iterator turn) {
    if (!turn->second.empty()) return;
    places_.erase(turn->first);
    turns_.erase(turn);
  }

  Turns turns_;
  std::map<Key, typename Turns::iterator> places_;
};

/// Lowest id first, so that a task that is tried again keeps its place.
class OldestFirst {
 public:
  void push(std::int64_t id) { ids_.insert(std::ranges::upper_bound(ids_, id), id); }
  void erase(std::int64_t id) { ids_.remove(id); }
  bool empty() const { return ids_.empty(); }

  template <class Wanted>
  std::optional<std::int64_t> take(const Wanted& wanted) {
    const auto found = std::ranges::find_if(ids_, wanted);
    if (found == ids_.end()) return std::nullopt;
    const std::int64_t id = *found;
    ids_.erase(found);
    return id;
  }

 private:
  std::list<std::int64_t> ids_;
};

/// Of task ids, by namespace and then by client.
using FairQueue = Rotation<std::string, Rotation<std::int64_t, OldestFirst>>;

}  // namespace fxfarm::actors
