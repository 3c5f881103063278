#include "cli/configured_farm.hpp"

#include <fmt/format.h>

#include <CLI/StringTools.hpp>
#include <filesystem>

#include "cli/config_file.hpp"
#include "host/user_files.hpp"
#include "transport/url.hpp"

namespace fxfarm::cli {
namespace {

namespace fs = std::filesystem;
using Section = std::map<std::string, ConfigEntry>;

std::string value_of(const Section& section, const std::string& option) {
  const auto entry = section.find(option);
  if (entry == section.end() || entry->second.values.empty()) return {};
  return host::with_home_expanded(CLI::detail::trim_copy(entry->second.values.back()));
}

std::vector<std::string> urls_in(const ConfigEntry& entry) try {
  std::vector<std::string> items;
  for (const std::string& list : entry.values) {
    for (const std::string& item : CLI::detail::split(list, ',')) items.push_back(item);
  }
  return items.empty() ? items : transport::urls_in(items);
} catch (const ir::Error& error) {
  throw ir::Error(ir::ErrorKind::usage, fmt::format("{}: {}", entry.place, error.what()));
}

/// The address at which a listener on all interfaces is reached from its own machine.
std::string on_this_machine(const std::string& url) {
  const std::string port = url.substr(url.rfind(':'));
  if (url.starts_with("tcp://0.0.0.0:") || url.starts_with("tcp://*:")) return "tcp://127.0.0.1" + port;
  return url.starts_with("tcp://[::]:") ? "tcp://[::1]" + port : url;
}

/// The workers' key, or one of those that `keygen` leaves in the key directory. Empty for a farm without keys.
std::string key_file_in(const Section& serve, const Section& worker, const std::string& path) {
  std::vector<std::string> files;
  if (const std::string file = value_of(worker, "--key-file"); !file.empty()) files.push_back(file);
  if (const fs::path keys = value_of(serve, "--keys"); !keys.empty()) {
    files.insert(files.end(), {keys / "worker.key", keys / "client.key"});
  }
  for (const std::string& file : files) {
    if (std::error_code unreadable; fs::exists(file, unreadable)) return file;
  }
  if (files.empty()) return {};
  throw ir::Error(ir::ErrorKind::usage,
                  fmt::format("the farm of {} needs a key, and there is none at {}: give --key-file", path,
                              fmt::join(files, " or ")));
}

}  // namespace

std::vector<FarmChoice> configured_farms(const std::string& path, const FarmChoice& given) {
  const Section serve = read_config(host::with_home_expanded(path), "serve");
  const Section worker = read_config(host::with_home_expanded(path), "worker");
  const std::string key_file = given.key_file.empty() ? key_file_in(serve, worker, path) : given.key_file;
  if (!given.urls.empty()) return {{given.urls, key_file}};

  std::vector<FarmChoice> farms;
  if (serve.contains("--listen")) {
    for (const std::string& url : urls_in(serve.at("--listen"))) farms.push_back({{on_this_machine(url)}, key_file});
  }
  if (const auto connect = worker.find("--connect"); connect != worker.end() && !connect->second.values.empty()) {
    farms.push_back({urls_in(connect->second), key_file});
  }
  if (farms.empty()) farms.push_back({{default_listen_url}, key_file});
  return farms;
}

}  // namespace fxfarm::cli
