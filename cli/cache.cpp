// `fxfarm cache` and `fxfarm explain`: they ask the farm at `--url`, or else open the store themselves.
#include <fmt/format.h>

#include <algorithm>

#include "cache/admin/admin.hpp"
#include "cache/admin/bundle.hpp"
#include "cache/leases/store_calls.hpp"
#include "cli/cache_flags.hpp"
#include "cli/cache_output.hpp"
#include "cli/farm_choice.hpp"

namespace fxfarm::cli {
namespace {

using messages::CacheAnswer;
using messages::CacheVerb;

struct Flags {
  std::vector<std::string> cache_keys;
  std::string cache_key;
  std::string file;
  std::vector<std::string> urls;
  std::string key_file;
  CacheFlags store;
  std::string keys_directory;
  std::string name_space = "default";
  bool json = false;
  std::vector<std::string> typed;

  /// The first of these flags that is on the command line.
  std::optional<std::string> typed_among(std::initializer_list<std::string_view> names) const {
    const auto found = std::ranges::find_first_of(typed, names);
    return found == typed.end() ? std::nullopt : std::optional(*found);
  }

  std::vector<Argument> after(std::vector<Argument> arguments) {
    arguments.insert(
        arguments.end(),
        {{"--json", &json, "Print JSON"},
         {"--url", &urls, "Ask this farm, in place of opening a store", "FXFARM_URL"},
         {"--key-file", &key_file, "The client's credentials, which decide the namespace", "FXFARM_KEY_FILE"},
         {"--keys", &keys_directory, "Open the store, with the signing key in this directory", "FXFARM_KEYS"},
         {"--namespace", &name_space, "Open the store, and work on this namespace"}});
    for (Argument& argument : store.store_arguments()) arguments.push_back(std::move(argument));
    return arguments;
  }
};

[[noreturn]] void refuse(const std::string& cause) { throw ir::Error(ir::ErrorKind::usage, cause); }

void check_store_flags(const Flags& flags) {
  if (flags.store.names_redis()) {
    if (flags.typed_among({"--cache-size"}))
      refuse("--cache-size is for a cache directory, and this cache is in Redis");
  } else if (const auto flag = flags.typed_among({"--redis-password-file", "--cache-expiry"})) {
    refuse(fmt::format("{} is for Redis: give --redis too", *flag));
  }
  if (flags.name_space.empty()) refuse("--namespace is empty");
}

/// A flag chooses between a farm and a store, whatever the variables say. One that would have no effect is refused,
/// since the command would work on another cache than the user means. Without flags, `by_default` is the answer.
bool asks_farm(const Flags& flags, bool by_default) {
  const auto for_farm = flags.typed_among({"--url", "--key-file"});
  const auto for_store = flags.typed_among(
      {"--redis", "--redis-password-file", "--keys", "--namespace", "--cache-size", "--cache-expiry"});
  if (for_farm && for_store) {
    refuse(
        fmt::format("{} is for asking a farm, where the key file decides the namespace, and {} is for opening a "
                    "store: give only one of them",
                    *for_farm, *for_store));
  }
  if (for_farm && flags.urls.empty()) refuse("--key-file is for asking a farm: give --url too");
  if (for_store) check_store_flags(flags);
  return for_farm || (!for_store && by_default);
}

/// Opening the store would make a new key there, with which nothing that is stored can be read.
void check_has_signing_key(const std::filesystem::path& keys) {
  std::error_code unreadable;
  if (keys.empty() || std::filesystem::exists(keys / "signing.key", unreadable) || unreadable) return;
  refuse(fmt::format("there is no signing.key in {}: --keys must name the coordinators' key directory", keys.string()));
}

CacheAnswer with_store(const Flags& flags, const std::function<CacheAnswer(const cache::Records&)>& work) {
  check_has_signing_key(flags.keys_directory);
  const cache::OpenStore open(flags.store.settings(transport::default_home(), flags.keys_directory));
  try {
    return work(open.records(flags.name_space));
  } catch (const ir::Error& error) {
    if (error.kind() != ir::ErrorKind::unavailable) throw;
    throw ir::Error(error.kind(), open.failure_text(error.what()));
  }
}

int print(const Flags& flags, CacheVerb verb, const CacheAnswer& answer) {
  fmt::print("{}", flags.json ? as_json(verb, answer) : as_text(verb, answer));
  return 0;
}

int query(const Flags& flags, CacheVerb verb) {
  messages::CacheQuery query{verb, flags.cache_keys, own_client_name()};
  if (!flags.cache_key.empty()) query.keys.push_back(flags.cache_key);
  if (!asks_farm(flags, !flags.urls.empty())) {
    return print(flags, verb, with_store(flags, [&](const auto& records) { return answer(records, query, false); }));
  }
  transport::Connection farm(flags.urls, flags.key_file);
  return print(flags, verb, transport::ask(farm, messages::Message::of(query)).as<CacheAnswer>());
}

int move_bundle(const Flags& flags, const std::function<cache::BundleCounts(const cache::Records&)>& move) {
  if (asks_farm(flags, !flags.urls.empty() && !flags.store.names_redis())) {
    refuse(
        "bundles go to and from a store itself, not through a farm: give --redis and --keys, or unset "
        "FXFARM_URL for the cache in FXFARM_HOME");
  }
  return print(flags, CacheVerb::stats, with_store(flags, [&](const cache::Records& records) {
                 const cache::BundleCounts moved = move(records);
                 for (const std::string& cause : moved.causes) fmt::print(stderr, "fxfarm: skipped {}\n", cause);
                 CacheAnswer answer{
                     cache::place_of(records), {}, {{"entries", moved.entries}, {"kernels", moved.kernels}}};
                 if (moved.skipped > 0) answer.counts["skipped"] = moved.skipped;
                 return answer;
               }));
}

Command query_command(CacheVerb verb, std::string name, std::string summary, std::string example) {
  const auto flags = std::make_shared<Flags>();
  std::vector<Argument> arguments;
  if (verb == CacheVerb::show || verb == CacheVerb::remove) {
    arguments.push_back({"KEY", &flags->cache_keys, "Keys, or their first digits", {}, true});
  } else if (verb == CacheVerb::explain) {
    arguments.push_back({"KEY", &flags->cache_key, "A key, or its first digits (default: the last miss)"});
  }
  return {.name = std::move(name),
          .summary = std::move(summary),
          .examples = {std::move(example)},
          .arguments = flags->after(std::move(arguments)),
          .run = [flags, verb] { return query(*flags, verb); },
          .typed = &flags->typed};
}

Command export_command() {
  const auto flags = std::make_shared<Flags>();
  const auto write = [flags](const auto& records) { return export_bundle(records, flags->cache_keys, flags->file); };
  return {.name = "export",
          .summary = "Write entries and kernels to one checked file",
          .examples = {"fxfarm cache export model.fxcache", "fxfarm cache export one.fxcache 3fa94c"},
          .arguments = flags->after({{"FILE", &flags->file, "The bundle to write", {}, true},
                                     {"KEY", &flags->cache_keys, "Only these keys (default: everything)"}}),
          .run = [flags, write] { return move_bundle(*flags, write); },
          .typed = &flags->typed};
}

Command import_command() {
  const auto flags = std::make_shared<Flags>();
  const auto read = [flags](const auto& records) { return import_bundle(records, flags->file); };
  return {.name = "import",
          .summary = "Add a bundle to the cache. It holds machine code, so take it only from a source that you trust",
          .examples = {"fxfarm cache import model.fxcache",
                       "fxfarm cache import model.fxcache --redis redis://cache --keys keys/"},
          .arguments = flags->after({{"FILE", &flags->file, "The bundle to read", {}, true}}),
          .run = [flags, read] { return move_bundle(*flags, read); },
          .typed = &flags->typed};
}

}  // namespace

Command cache_command() {
  using enum CacheVerb;
  return {.name = "cache",
          .summary = "Inspect, empty and move the cache",
          .examples = {"fxfarm cache ls", "fxfarm cache stats --url tcp://farm:7450 --json"},
          .subcommands = {
              query_command(list, "ls", "List the entries, newest first", "fxfarm cache ls --json"),
              query_command(show, "show", "Show an entry's variants and its key's fields", "fxfarm cache show 3fa94c"),
              query_command(remove, "rm", "Remove entries", "fxfarm cache rm 3fa94c"),
              query_command(clear, "clear", "Remove everything in the namespace", "fxfarm cache clear"),
              query_command(stats, "stats", "Show the cache's size, hits and misses", "fxfarm cache stats --json"),
              export_command(),
              import_command(),
          }};
}

Command explain_command() {
  return query_command(CacheVerb::explain, "explain", "Say why a compile missed the cache", "fxfarm explain");
}

}  // namespace fxfarm::cli
