#include "actors/log.hpp"

#include <fmt/chrono.h>
#include <unistd.h>

#include <atomic>
#include <nlohmann/json.hpp>

namespace fxfarm::actors {
namespace {

/// Keeps a line within one atomic write to a pipe, whatever a client sent.
constexpr std::size_t max_value_bytes = 600;

std::atomic<LogLevel> lowest_level = LogLevel::info;

std::string timestamp() {
  const auto now = std::chrono::system_clock::now();
  const auto milliseconds = std::chrono::duration_cast<std::chrono::milliseconds>(now.time_since_epoch()).count();
  return fmt::format("{:%FT%T}.{:03}Z", fmt::gmtime(std::chrono::system_clock::to_time_t(now)), milliseconds % 1000);
}

}  // namespace

void set_log_level(LogLevel lowest) { lowest_level = lowest; }

void log(LogLevel level, std::string_view event, LogFields fields) { log(level, event, Caller{}, fields); }

void log(LogLevel level, std::string_view event, const Caller& caller, LogFields fields) {
  if (level < lowest_level) return;
  nlohmann::ordered_json entry{
      {"time", timestamp()}, {"level", ir::name_of(level)}, {"pid", getpid()}, {"event", event}};
  for (const auto& [name, value] : fields) entry[std::string(name)] = value.substr(0, max_value_bytes);
  for (const auto& [name, value] :
       LogFields{{"client", caller.client}, {"key_name", caller.key_name}, {"address", caller.address}}) {
    if (!value.empty()) entry[std::string(name)] = value.substr(0, max_value_bytes);
  }
  const std::string line = entry.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace) + '\n';
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace fxfarm::actors
