// The keys of a compile whose passes read variables or files. The entry of the graph's own key names what they read
// first. The client's digest of that makes the next key, and so on, up to the key of the outcome. Each set of values
// thus has an entry and a lease of its own.
#pragma once

#include <span>
#include <vector>

#include "cache/entries/requests.hpp"

namespace fxfarm::cache {

class Trail {
 public:
  explicit Trail(Lookup start);

  const Lookup& end() const { return lookups_.back(); }
  /// Takes the step that the entry at the end names. The reads have their digests.
  void follow(std::vector<messages::Read> step);
  /// Moves the end to the key for what a compile has really read.
  void complete(std::span<const messages::Read> reads);
  /// What stores the outcome at the end, and the new steps to it. In order, so that no step leads to nothing.
  std::vector<Publish> publications(Outcome outcome, bool keep) const;

 private:
  void append(std::vector<messages::Read> step);

  /// One more than there are steps.
  std::vector<Lookup> lookups_;
  std::vector<std::vector<messages::Read>> steps_;
  /// How many of the steps the store has.
  std::size_t stored_steps_ = 0;
  std::string last_looked_up_;
};

}  // namespace fxfarm::cache
