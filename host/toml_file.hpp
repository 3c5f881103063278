// Key files and config files.
#pragma once

#include <toml++/toml.h>

#include <filesystem>
#include <string>

namespace fxfarm::host {

/// A mistake is a `usage` error that gives the file and the line.
toml::table parse_toml(std::string bytes, const std::filesystem::path& file);
/// "file:line"
std::string place_of(const toml::node& node);

}  // namespace fxfarm::host
