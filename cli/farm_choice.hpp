// The flags with which a command names a farm.
#pragma once

#include <memory>

#include "cli/command.hpp"
#include "transport/connection.hpp"

namespace fxfarm::cli {

/// Where `fxfarm serve` listens unless it is told otherwise.
inline constexpr const char* default_listen_url = "tcp://127.0.0.1:7450";

struct FarmChoice {
  /// Without any, the embedded farm.
  std::vector<std::string> urls;
  std::string key_file;

  /// `--url` and `--key-file`.
  std::vector<Argument> arguments();
  /// Starts the embedded farm if need be.
  std::unique_ptr<transport::Connection> connect(const std::vector<std::string>& plugins = {}) const;
};

/// "host:pid", for a coordinator's log.
std::string own_client_name();

/// The embedded farm that this program would start.
transport::EmbeddedFarm own_embedded_farm(const std::vector<std::string>& plugins = {});

}  // namespace fxfarm::cli
