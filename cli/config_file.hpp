// The TOML file of `--config`.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace fxfarm::cli {

/// By option name, such as "--max-nodes", with values as a command line would give them. It reads the top level and the
/// table that has the command's name, so one file can serve all commands.
std::map<std::string, std::vector<std::string>> read_config(const std::string& path, const std::string& command);

}  // namespace fxfarm::cli
