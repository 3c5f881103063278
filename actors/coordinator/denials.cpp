#include "actors/coordinator/denials.hpp"

#include <utility>

#include "actors/log.hpp"

namespace fxfarm::actors {
namespace {

/// For each reason.
constexpr std::size_t lines_a_minute = 10;

std::string_view event_of(transport::Denied::Reason reason) {
  using enum transport::Denied::Reason;
  switch (reason) {
    case no_key: return "connection without a key denied";
    case key_of_another_farm: return "key of another farm denied";
    case unknown_key: return "unknown key denied";
    default: return "another user denied";
  }
}

}  // namespace

void Denials::operator()(const transport::Denied& denied) {
  metrics_->count("denied_connections");
  Minute& minute = minutes_[denied.reason];
  if (const auto now = std::chrono::steady_clock::now(); now > minute.end) {
    minute.end = now + std::chrono::minutes(1);
    minute.logged.clear();
  }
  if (minute.logged.size() == lines_a_minute || !minute.logged.emplace(denied.key, denied.address).second) {
    ++minute.unlogged;
    return;
  }
  log(LogLevel::info, event_of(denied.reason),
      {{"address", denied.address},
       {"public_key", denied.key},
       {"unlogged", std::to_string(std::exchange(minute.unlogged, 0))}});
}

}  // namespace fxfarm::actors
