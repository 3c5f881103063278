#include "cli/cache_flags.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "cache/stores/redis_url.hpp"
#include "host/private_files.hpp"
#include "ir/error.hpp"
#include "ir/words.hpp"

namespace fxfarm::cli {
namespace {

using Units = std::map<std::string, double>;

/// Far beyond any disk and any uptime, and within what Redis and `std::chrono` can add to a time.
constexpr double most_bytes = 1e18;
constexpr double most_seconds = 3e9;

/// A positive number and a unit, such as "1.5 G", in the smallest unit.
std::int64_t quantity(std::string text, const Units& units, double most, std::string_view examples) {
  const std::string given = text;
  std::erase_if(text, [](unsigned char c) { return std::isspace(c) != 0; });
  text = ir::lower_case(text);
  double number = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  const auto unit = units.find(parsed.ptr);
  const double value = unit == units.end() ? 0 : number * unit->second;
  if (!(value >= 1 && value <= most)) {
    throw ir::Error(ir::ErrorKind::usage, fmt::format("it cannot be '{}': write it as {}", given, examples));
  }
  return static_cast<std::int64_t>(value);
}

std::uint64_t bytes_in(const std::string& text) {
  Units units{{"", 1}, {"b", 1}};
  double factor = 1;
  for (const std::string letter : {"k", "m", "g", "t"}) {
    factor *= 1024;
    for (const char* ending : {"", "b", "ib"}) units[letter + ending] = factor;
  }
  return static_cast<std::uint64_t>(quantity(text, units, most_bytes, "500M or 4G"));
}

std::chrono::seconds time_in(const std::string& text) {
  const Units units{{"", 1}, {"s", 1}, {"m", 60}, {"h", 60 * 60}, {"d", 24 * 60 * 60}};
  return std::chrono::seconds(quantity(text, units, most_seconds, "90s, 5m, 12h or 30d"));
}

void check_redis_url(const std::string& url) {
  if (!url.empty()) cache::parse_redis_url(url);
}

}  // namespace

std::vector<Argument> CacheFlags::store_arguments() {
  return {
      Argument{"--redis", &redis_, "The Redis that holds the cache, in place of a directory in FXFARM_HOME",
               "FXFARM_REDIS"}
          .checked_by(check_redis_url),
      Argument{"--redis-password-file", &password_file_, "Holds its password, in place of the URL",
               "FXFARM_REDIS_PASSWORD_FILE"},
      Argument{"--cache-size", &size_, "The limit of the cache directory (default: 4G)", "FXFARM_CACHE_SIZE"}
          .checked_by(bytes_in),
      Argument{"--cache-expiry", &expiry_, "How long Redis keeps what is not used (default: 30d)",
               "FXFARM_CACHE_EXPIRY"}
          .checked_by(time_in),
  };
}

void CacheFlags::add_to(Command& command) {
  std::ranges::copy(store_arguments(), std::back_inserter(command.arguments));
  command.arguments.push_back(Argument{"--lease-deadline", &lease_deadline_,
                                       "How long clients wait for another's compile (default: 5m)",
                                       "FXFARM_LEASE_DEADLINE"}
                                  .checked_by(time_in));
}

cache::Settings CacheFlags::settings(const std::filesystem::path& home, const std::filesystem::path& keys) const {
  cache::Settings settings{.home = home, .keys = keys, .redis = redis_};
  if (names_redis() && !password_file_.empty())
    settings.redis = cache::with_password(redis_, host::read_password(password_file_));
  if (!size_.empty()) settings.max_bytes = bytes_in(size_);
  if (!expiry_.empty()) settings.expiry = time_in(expiry_);
  if (!lease_deadline_.empty()) settings.lease_deadline = time_in(lease_deadline_);
  return settings;
}

}  // namespace fxfarm::cli
