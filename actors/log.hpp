// Structured logs: one JSON object a line on stderr, so that a client's text cannot forge a line.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "ir/reflect.hpp"

namespace fxfarm::actors {

FXFARM_ENUM(LogLevel, debug, info, warning, error);

using LogFields = std::initializer_list<std::pair<std::string_view, std::string_view>>;

void set_log_level(LogLevel lowest);
/// `event` is a fixed phrase, and all that varies goes in `fields`: log(LogLevel::info, "job done", {{"job", id}}).
void log(LogLevel level, std::string_view event, LogFields fields = {});

/// Who a client is. A line leaves out what is not known.
struct Caller {
  std::string key_name;
  std::string address;
  /// Only this one is the client's own word.
  std::string client;
};

void log(LogLevel level, std::string_view event, const Caller& caller, LogFields fields);

}  // namespace fxfarm::actors
