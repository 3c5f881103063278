// What `fxfarm cache` and `fxfarm explain` print.
#pragma once

#include <string>

#include "messages/cache_admin.hpp"

namespace fxfarm::cli {

std::string as_text(messages::CacheVerb verb, const messages::CacheAnswer& answer);
std::string as_json(messages::CacheVerb verb, const messages::CacheAnswer& answer);

}  // namespace fxfarm::cli
