// What an operator chooses about the cache.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>

namespace fxfarm::cache {

struct Settings {
  /// FXFARM_HOME. It holds the directory store, and the signing key unless `keys` is set.
  std::filesystem::path home;
  /// The directory of `--keys`, or empty.
  std::filesystem::path keys;
  /// A Redis URL, or empty for the directory store.
  std::string redis;
  /// The directory store's limit.
  std::uint64_t max_bytes = std::uint64_t{4} << 30;
  /// How long Redis keeps what nobody uses.
  std::chrono::seconds expiry = std::chrono::days(30);
  /// After this long a waiter takes over even from a holder that still sends heartbeats. The slowest honest holder
  /// traces a large model in Python for about a minute.
  std::chrono::seconds lease_deadline = std::chrono::minutes(5);
};

}  // namespace fxfarm::cache
