#include "cache/entries/trail.hpp"

#include <algorithm>
#include <utility>

namespace fxfarm::cache {
namespace {

using messages::Read;

/// A step of one read keeps a key free of what the pass reads only for other values. But each step costs a hit a round
/// trip to the store and to the client, so the reads after this many steps make one.
constexpr std::size_t single_steps = 4;

}  // namespace

Trail::Trail(Lookup start) : lookups_{std::move(start)}, last_looked_up_(end().key->digest) {}

void Trail::follow(std::vector<Read> step) {
  append(std::move(step));
  stored_steps_ = steps_.size();
  last_looked_up_ = end().key->digest;
}

void Trail::append(std::vector<Read> step) {
  Lookup next = end();
  next.key = std::make_shared<Key>(with_reads(*next.key, step));
  lookups_.push_back(std::move(next));
  steps_.push_back(std::move(step));
}

void Trail::complete(std::span<const Read> reads) {
  std::vector<Read> unchecked(reads.begin(), reads.end());
  lookups_.resize(1);
  for (std::vector<Read>& step : std::exchange(steps_, {})) {
    bool has_changed = false;
    for (Read& checked : step) {
      const auto real = std::ranges::find_if(unchecked, [&](const Read& read) { return read.is_of(checked); });
      if (real == unchecked.end()) continue;
      has_changed |= std::exchange(checked.digest, real->digest) != real->digest;
      unchecked.erase(real);
    }
    append(std::move(step));
    if (has_changed) break;  // Between the lookup and the run. The later steps were those of another value.
  }
  stored_steps_ = std::min(stored_steps_, steps_.size());

  auto next = unchecked.begin();
  while (next != unchecked.end() && steps_.size() < single_steps) append({*next++});
  if (next != unchecked.end()) append({next, unchecked.end()});
}

std::vector<Publish> Trail::publications(Outcome outcome, bool keep) const {
  for (std::size_t i = 0; i < steps_.size(); ++i) outcome.variant.via.push_back(lookups_[i].key->digest);
  std::vector<Publish> requests{{end(), std::move(outcome), keep, end().key->digest != last_looked_up_}};
  for (std::size_t i = steps_.size(); i-- > stored_steps_;) {
    messages::Variant step{.symbols = end().program->symbols, .checks = steps_[i]};
    for (Read& read : step.checks) read.digest.clear();
    requests.push_back({lookups_[i], {std::move(step)}, keep});
  }
  return requests;
}

}  // namespace fxfarm::cache
