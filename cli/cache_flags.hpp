// The options that choose and bound a cache store.
#pragma once

#include "cache/settings.hpp"
#include "cli/command.hpp"

namespace fxfarm::cli {

class CacheFlags {
 public:
  /// `--redis`, its password, `--cache-size` and `--cache-expiry`. They refer to this object.
  std::vector<Argument> store_arguments();
  /// Those, and `--lease-deadline`: for a coordinator.
  void add_to(Command& command);

  bool names_redis() const { return !redis_.empty(); }
  cache::Settings settings(const std::filesystem::path& home, const std::filesystem::path& keys) const;

 private:
  std::string redis_;
  std::string password_file_;
  std::string size_;
  std::string expiry_;
  std::string lease_deadline_;
};

}  // namespace fxfarm::cli
