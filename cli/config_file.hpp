// The TOML file of `--config`.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace fxfarm::cli {

struct ConfigEntry {
  /// As a command line would give them.
  std::vector<std::string> values;
  /// "file:line"
  std::string place;
};

/// By option name, such as "--max-nodes". It reads the top level and the table that has the command's name, so one file
/// can serve all commands.
std::map<std::string, ConfigEntry> read_config(const std::string& path, const std::string& command);

}  // namespace fxfarm::cli
