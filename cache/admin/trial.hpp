// Finds out whether a store works, for a coordinator's status.
#pragma once

#include "cache/entries/records.hpp"

namespace fxfarm::cache {

/// Reads, writes and takes a lease on each of the store's servers. It blocks, throws if the store fails, and leaves no
/// record behind.
void try_store(const Records& records);

}  // namespace fxfarm::cache
