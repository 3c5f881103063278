// The verbs of `fxfarm cache` and `fxfarm explain`. Those that list take time in proportion to the store.
#pragma once

#include "cache/records.hpp"
#include "messages/cache_admin.hpp"

namespace fxfarm::cache {

messages::CacheAnswer answer(const Records& records, const messages::CacheQuery& query, bool read_only);

/// The one key that starts with `start`, among those that have an entry or a description.
std::string full_key(const Records& records, std::string_view start);

}  // namespace fxfarm::cache
