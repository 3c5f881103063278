// The names that people know a graph by. They are kept beside its key, and are never part of it.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>

#include "messages/stored.hpp"

namespace fxfarm::cache {

/// `subjects` are those of the inputs' fields, in the graph's order.
messages::Names names_in(const messages::CompileRequest& request, std::span<const std::string> subjects);

/// "/src/net.py:12" gives "net.py:12". A store holds no path of a client's.
std::string file_name_in(std::string_view path);

/// "input 3" gives "encoder.0.weight, input 3", if it has that name.
std::string named(const std::string& subject, const std::map<std::string, std::string>& names);

}  // namespace fxfarm::cache
