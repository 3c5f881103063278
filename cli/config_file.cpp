#include "cli/config_file.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "host/toml_file.hpp"
#include "host/user_files.hpp"
#include "ir/error.hpp"

namespace fxfarm::cli {
namespace {

/// Errors do not quote a value: it may be a password.
[[noreturn]] void reject(const toml::node& node, std::string_view cause) {
  throw ir::Error(ir::ErrorKind::usage, fmt::format("{}: {}", host::place_of(node), cause));
}

std::string text_of(const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* integer = node.as_integer()) return std::to_string(integer->get());
  if (const auto* real = node.as_floating_point()) return fmt::to_string(real->get());
  if (const auto* flag = node.as_boolean()) return flag->get() ? "true" : "false";
  reject(node, "expected a string, a number, a boolean or a list of them");
}

void add(std::map<std::string, ConfigEntry>& entries, std::string_view key, const toml::node& node) {
  std::string name = "--" + std::string(key);
  std::ranges::replace(name, '_', '-');
  ConfigEntry& entry = entries[name] = {.place = host::place_of(node)};
  if (const auto* list = node.as_array()) {
    for (const toml::node& item : *list) entry.values.push_back(text_of(item));
  } else {
    entry.values.push_back(text_of(node));
  }
}

}  // namespace

std::map<std::string, ConfigEntry> read_config(const std::string& path, const std::string& command) {
  const toml::table file = host::parse_toml(host::contents_of(path), path);
  std::map<std::string, ConfigEntry> entries;
  for (const auto& [key, node] : file) {
    if (!node.is_table()) {
      add(entries, key, node);
    } else if (key != "serve" && key != "worker") {
      reject(node, fmt::format("unknown table [{}]; there are [serve] and [worker]", key.str()));
    }
  }
  if (const auto* own = file[command].as_table()) {
    for (const auto& [key, node] : *own) add(entries, key, node);
  }
  return entries;
}

}  // namespace fxfarm::cli
