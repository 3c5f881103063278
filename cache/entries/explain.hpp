// Why a key missed. The nearest stored key is found through short lists of keys that are alike, so the cost does not
// grow with the store.
#pragma once

#include "cache/entries/records.hpp"
#include "cache/entries/requests.hpp"
#include "messages/cache_admin.hpp"

namespace fxfarm::cache {

struct Explained {
  Cause cause = Cause::cold;
  messages::Explanation explanation;
};

/// Compares the key with the nearest other one that is stored. Reads only.
Explained explain(const Records& records, const std::string& key, const messages::Description& description);

/// Whether the key was stored at some time, as far as the lists remember.
bool was_stored(const Records& records, const Key& key);

/// Keeps the description, and the key as that of the last miss.
void remember_miss(const Records& records, const std::string& key, const messages::Description& description);
std::optional<std::string> last_miss(const Records& records);

/// The records that enter a key in the lists of its families.
std::vector<Store::Record> join_families(const Records& records, const std::string& key,
                                         std::span<const messages::KeyField> fields);

}  // namespace fxfarm::cache
