// The verbs of `fxfarm cache` and `fxfarm explain`. Those that list take time in proportion to the store.
#pragma once

#include "cache/entries/records.hpp"
#include "messages/cache_admin.hpp"

namespace fxfarm::cache {

messages::CacheAnswer answer(const Records& records, const messages::CacheQuery& query, bool read_only);

/// For `CacheAnswer::store`: "LOCATION, namespace NAME". Only the farm knows the namespace of a key file.
std::string place_of(const Records& records);

struct Place {
  std::string store;
  /// Absent if the farm did not name it.
  std::optional<std::string> name_space;
};
Place place_in(const messages::CacheAnswer& answer);

/// The one key that starts with `start`, among those that have an entry or a description.
std::string full_key(const Records& records, std::string_view start);

}  // namespace fxfarm::cache
