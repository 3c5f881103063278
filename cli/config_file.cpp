#include "cli/config_file.hpp"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>

#include "ir/error.hpp"

namespace fxfarm::cli {
namespace {

/// Errors do not quote a value: it may be a password.
[[noreturn]] void reject(const std::string& path, const toml::source_region& where, std::string_view cause) {
  const std::string line = where.begin.line > 0 ? fmt::format(":{}", where.begin.line) : "";
  throw ir::Error(ir::ErrorKind::usage, fmt::format("{}{}: {}", path, line, cause));
}

std::string text_of(const toml::node& node, const std::string& path) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* integer = node.as_integer()) return std::to_string(integer->get());
  if (const auto* real = node.as_floating_point()) return fmt::to_string(real->get());
  if (const auto* flag = node.as_boolean()) return flag->get() ? "true" : "false";
  reject(path, node.source(), "expected a string, a number, a boolean or a list of them");
}

void collect(const toml::table& table, const std::string& path,
             std::map<std::string, std::vector<std::string>>& options) {
  for (const auto& [key, node] : table) {
    if (node.is_table()) continue;
    std::string name = "--" + std::string(key.str());
    std::ranges::replace(name, '_', '-');
    std::vector<std::string>& values = options[name] = {};
    if (const auto* list = node.as_array()) {
      for (const toml::node& item : *list) values.push_back(text_of(item, path));
    } else {
      values.push_back(text_of(node, path));
    }
  }
}

}  // namespace

std::map<std::string, std::vector<std::string>> read_config(const std::string& path, const std::string& command) {
  toml::table file;
  try {
    file = toml::parse_file(path);
  } catch (const toml::parse_error& error) {
    reject(path, error.source(), error.description());
  }
  for (const auto& [key, node] : file) {
    if (node.is_table() && key != "serve" && key != "worker") {
      reject(path, node.source(), fmt::format("unknown table [{}]; there are [serve] and [worker]", key.str()));
    }
  }
  std::map<std::string, std::vector<std::string>> options;
  collect(file, path, options);
  if (const auto* own = file[command].as_table()) collect(*own, path, options);
  return options;
}

}  // namespace fxfarm::cli
