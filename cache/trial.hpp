// Finds out whether a store works, for a coordinator's status.
#pragma once

#include "cache/records.hpp"

namespace fxfarm::cache {

/// Blocks, and throws if the store fails. It leaves no record behind.
void try_store(const Records& records, bool writes);

}  // namespace fxfarm::cache
