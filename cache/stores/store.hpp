// Where records lie. A store knows names and bytes, and nothing of what they mean.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cache/settings.hpp"

namespace fxfarm::cache {

/// A use puts off eviction, and a look by an operator does not.
enum class Use { real, inspection };

/// A name is "NAMESPACE/KIND/ID", each part of letters, digits, '-', '_', '.' and '%'. Every call may block, is safe
/// from any thread, and throws an `unavailable` error if the store fails.
class Store {
 public:
  struct Record {
    std::string name;
    std::string bytes;
  };
  struct Listed {
    std::string name;
    std::uint64_t bytes = 0;
  };

  virtual ~Store() = default;

  /// For messages. It holds no credentials.
  virtual std::string location() const = 0;

  /// One result for each name.
  virtual std::vector<std::optional<std::string>> get(const std::vector<std::string>& names, Use use) = 0;
  /// A use that reads nothing.
  virtual void touch(const std::vector<std::string>& names) = 0;
  /// Writes each record whole or not at all, and after those of other kinds that come before it.
  virtual void put(const std::vector<Record>& records) = 0;
  virtual void remove(const std::vector<std::string>& names) = 0;
  /// The records below "NAMESPACE/" or "NAMESPACE/KIND/".
  virtual std::vector<Listed> list(const std::string& prefix) = 0;
  /// Adds to a record that holds a decimal number.
  virtual void add(const std::string& name, std::int64_t amount) = 0;
  /// Evicts what is over the store's limit.
  virtual void trim() = 0;

  /// Takes the lease if nobody holds it.
  virtual bool acquire(const std::string& name, const std::string& holder, std::chrono::milliseconds life) = 0;
  /// Gives `holder`'s lease a new life, and takes it again if it was lost and is free. A life of zero ends it.
  virtual void renew(const std::string& name, const std::string& holder, std::chrono::milliseconds life) = 0;
  virtual bool is_leased(const std::string& name) = 0;

  /// One name on each of the store's servers. Each is `start` and a number.
  virtual std::vector<std::string> name_on_each_server(const std::string& start) { return {start + "0"}; }

  /// Waits for every server that a call may need. It throws `NoAnswer` if one is mute, and need not report a refusal.
  virtual void probe() { is_leased("default/lease/probe"); }
};

/// Neither touches its store before the first call. A malformed URL, or a bad file in it, is a `usage` error.
std::unique_ptr<Store> open_directory_store(const std::filesystem::path& root, std::uint64_t max_bytes);
std::unique_ptr<Store> open_redis_store(std::string_view url, std::chrono::seconds expiry);

inline std::unique_ptr<Store> open_store(const Settings& settings) {
  if (!settings.redis.empty()) return open_redis_store(settings.redis, settings.expiry);
  return open_directory_store(settings.home / "cache", settings.max_bytes);
}

}  // namespace fxfarm::cache
