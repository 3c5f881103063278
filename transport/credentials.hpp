// Key files: a peer's credentials, and the directory in which coordinators keep their secrets and their allow-list.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "ir/reflect.hpp"

namespace fxfarm::transport {

FXFARM_ENUM(KeyRole, client, read_only, worker);

/// Keys are 32 raw bytes here, and hex in files.
struct Credentials {
  std::string public_key;
  std::string secret_key;
  std::string server_key;
};

/// What a key admits its holder to.
struct Grant {
  std::string name;
  KeyRole role = KeyRole::client;
  std::string name_space = "default";
};

// Errors of everything here are `usage` errors that name the file, and never quote it. A file or
// directory that other users can write to is such an error.

Credentials read_credentials(const std::filesystem::path& file);

/// Holds server.key, and allowed/NAME.pub for each key that may connect. Safe to use from several threads.
class KeyDirectory {
 public:
  static constexpr const char* page_password = "page.password";
  static constexpr const char* redis_password = "redis.password";

  /// Makes whichever of the server's key and the passwords are missing. Gives whether that included the key.
  static bool initialise(const std::filesystem::path& directory);
  /// `on_ignored` is told once of each entry that admits nobody, since it is damaged or others can write to it.
  explicit KeyDirectory(std::filesystem::path directory, std::function<void(const std::string& cause)> on_ignored = {});

  const std::string& secret_key() const { return secret_key_; }
  /// By public key, in hex. Sees keys that were issued or revoked meanwhile.
  std::optional<Grant> find(const std::string& key);
  std::map<std::string, Grant> grants();

  /// Allows new credentials, and gives them as the text of a key file. That is first written to `file`, if there is
  /// one.
  std::string issue(const Grant& grant, const std::optional<std::filesystem::path>& file) const;
  bool has(const std::string& name) const;
  void revoke(const std::string& name) const;

 private:
  std::filesystem::path entry(const std::string& name) const;
  void check_directories() const;
  void refresh();

  std::filesystem::path directory_;
  std::filesystem::path allowed_;
  std::function<void(const std::string&)> on_ignored_;
  std::set<std::string> ignored_;
  std::string public_key_;
  std::string secret_key_;
  std::mutex mutex_;
  std::map<std::string, Grant> grants_;
  std::filesystem::file_time_type modified_;
  std::chrono::steady_clock::time_point fresh_until_;
};

}  // namespace fxfarm::transport
