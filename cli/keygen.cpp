// `fxfarm keygen`: makes a farm's keys, and issues, lists and revokes those of its peers.
#include <fmt/format.h>

#include <algorithm>

#include "cache/entries/seal.hpp"
#include "cli/command.hpp"
#include "cli/ignore_files.hpp"
#include "cli/json.hpp"
#include "ir/error.hpp"
#include "ir/words.hpp"
#include "transport/credentials.hpp"

namespace fxfarm::cli {
namespace {

namespace fs = std::filesystem;
using transport::Grant;
using transport::KeyDirectory;
using transport::KeyRole;

struct Settings {
  std::string directory = "keys";
  std::string name;
  std::string role = "client";
  std::string name_space = "default";
  std::string out;
  std::string revoke;
  bool list = false;
  bool json = false;
  bool if_missing = false;
};

struct Listed {
  std::string name;
  KeyRole role = KeyRole::client;
  std::optional<std::string> name_space;
  std::string public_key;
  FXFARM_FIELDS(Listed, name, role, name_space, public_key);
};

KeyRole role_named(const std::string& name) {
  if (const auto role = ir::enum_typed<KeyRole>(name)) return *role;
  throw ir::Error(ir::ErrorKind::usage, fmt::format("the role {:?} is not client, read-only or worker", name));
}

void issue(const Settings& settings, const Grant& grant) {
  const KeyDirectory keys(settings.directory);
  const fs::path file =
      settings.out.empty() ? fs::path(settings.directory) / (grant.name + ".key") : fs::path(settings.out);
  if (settings.if_missing && (keys.has(grant.name) || fs::exists(file))) return;
  if (settings.out == "-") return fmt::print("{}", keys.issue(grant, std::nullopt));
  keys.issue(grant, file);
  if (!settings.out.empty()) have_file_ignored(file);
  fmt::print("{}: credentials of the {} '{}'\n", file.string(), ir::name_of(grant.role), grant.name);
}

int list(const Settings& settings) {
  std::vector<Listed> keys;
  const auto warn = [](const std::string& cause) { fmt::print(stderr, "fxfarm: an entry admits nobody: {}\n", cause); };
  for (const auto& [key, grant] : KeyDirectory(settings.directory, warn).grants()) {
    keys.push_back({grant.name, grant.role, std::nullopt, key});
    if (grant.role != KeyRole::worker) keys.back().name_space = grant.name_space;
  }
  std::ranges::sort(keys, {}, &Listed::name);
  if (settings.json) {
    fmt::print("{}", json_text(keys));
    return EXIT_SUCCESS;
  }
  for (const Listed& key : keys) {
    fmt::print("{:<24} {:<10} {}\n", key.name, ir::name_of(key.role), key.name_space.value_or("-"));
  }
  return EXIT_SUCCESS;
}

int keygen(const Settings& settings) {
  if (settings.list) return list(settings);
  if (!settings.revoke.empty()) {
    KeyDirectory(settings.directory).revoke(settings.revoke);
    fmt::print("Revoked '{}'.\n", settings.revoke);
    return EXIT_SUCCESS;
  }
  const Grant grant{settings.name, role_named(settings.role), settings.name_space};
  if (grant.name.empty() &&
      (grant.role != Grant().role || grant.name_space != Grant().name_space || !settings.out.empty())) {
    throw ir::Error(ir::ErrorKind::usage, "--role, --namespace and --out describe one key: give it a --name");
  }
  const bool is_new = KeyDirectory::initialise(settings.directory);
  cache::signing_key({.keys = settings.directory});
  have_key_directory_ignored(settings.directory);
  if (is_new && settings.out == "-") {
    fmt::print(stderr, "fxfarm: {} had no keys, so it now holds those of a new farm. No other farm admits this key.\n",
               settings.directory);
  } else if (is_new) {
    fmt::print("{0}: the farm's keys, for `fxfarm serve --keys {0}`\n", settings.directory);
  }
  if (!grant.name.empty()) {
    issue(settings, grant);
  } else if (is_new) {
    issue(settings, {"client", KeyRole::client});
    issue(settings, {"worker", KeyRole::worker});
  } else {
    fmt::print("{} has keys already. To add one, give --name.\n", settings.directory);
  }
  return EXIT_SUCCESS;
}

}  // namespace

Command keygen_command() {
  const auto settings = std::make_shared<Settings>();
  return {.name = "keygen",
          .summary = "Make a farm's keys; issue, list or revoke those of clients and workers",
          .examples = {"fxfarm keygen keys        # the farm's keys, with keys/client.key and keys/worker.key",
                       "fxfarm keygen keys --name ci --role read-only --namespace vision --out ci.key",
                       "fxfarm keygen keys --revoke ci"},
          .arguments = {{"DIR", &settings->directory, "The directory for `serve --keys`", "FXFARM_KEYS"},
                        {"--name", &settings->name, "Issue a key of this name"},
                        {"--role", &settings->role, "client, read-only or worker"},
                        {"--namespace", &settings->name_space, "Whose cache entries a client shares"},
                        {"--out", &settings->out, "Where its credentials go (default: DIR/NAME.key); - prints them"},
                        {"--if-missing", &settings->if_missing, "Do nothing if that key was issued before"},
                        {"--revoke", &settings->revoke, "Revoke the key of this name; it takes effect at once"},
                        {"--list", &settings->list, "List the keys that may connect"},
                        {"--json", &settings->json, "With --list: print JSON"}},
          .run = [settings] { return keygen(*settings); }};
}

}  // namespace fxfarm::cli
