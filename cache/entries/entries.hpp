// Reads and writes the cache's levels. Every function blocks, and throws if the store fails.
#pragma once

#include "cache/entries/records.hpp"
#include "cache/entries/requests.hpp"

namespace fxfarm::cache {

struct Search {
  std::optional<Outcome> outcome;
  /// Why an entry that exists is of no use.
  std::optional<Miss> obstacle;
};

Search find_outcome(const Records& records, const Lookup& lookup);

FoundGraphs find_graphs(const Records& records, const FindGraphs& request);

/// Counts a use, and puts off the eviction of what `explain` needs of the key.
void note_use(const Records& records, const Key& key, Counter counter);

struct Diagnosis {
  Miss miss;
  messages::Description description;
};
/// Reads only.
Diagnosis diagnose(const Records& records, const Lookup& lookup, std::optional<Miss> obstacle);
/// Counts the miss, and keeps it for `explain`.
void note_miss(const Records& records, const Key& key, const Diagnosis& diagnosis);

void keep_description(const Records& records, const Lookup& lookup);
/// The entry is written after the artifact that it names, so a reader finds a whole outcome or none.
void keep_outcome(const Records& records, const Lookup& lookup, const Outcome& outcome);

FoundKernels find_kernels(const Records& records, const FindKernels& request);
void keep_kernels(const Records& records, const KeepKernels& request);

}  // namespace fxfarm::cache
