// Key files: a peer's credentials, and the directory in which coordinators keep their secrets and their allow-list.
#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "ir/reflect.hpp"

namespace fxfarm::messages {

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

// Errors of everything here are `usage` errors that name the file, and never quote it.

Credentials read_credentials(const std::filesystem::path& file);

/// Holds server.key, and allowed/NAME.pub for each key that may connect. Safe to use from several threads.
class KeyDirectory {
 public:
  /// Makes the server's key, unless there is one. Gives whether it did.
  static bool initialise(const std::filesystem::path& directory);
  explicit KeyDirectory(std::filesystem::path directory);

  const std::string& secret_key() const { return secret_key_; }
  /// By public key, in hex. Sees keys that were issued or revoked meanwhile.
  std::optional<Grant> find(const std::string& key);
  std::map<std::string, Grant> grants();

  /// Writes new credentials to `file`, and allows them.
  void issue(const Grant& grant, const std::filesystem::path& file) const;
  bool has(const std::string& name) const;
  void revoke(const std::string& name) const;

 private:
  std::filesystem::path entry(const std::string& name) const;
  void refresh();

  std::filesystem::path allowed_;
  std::string public_key_;
  std::string secret_key_;
  std::mutex mutex_;
  std::map<std::string, Grant> grants_;
  std::filesystem::file_time_type modified_;
  std::chrono::steady_clock::time_point fresh_until_;
};

}  // namespace fxfarm::messages
