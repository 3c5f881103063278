// `fxfarm cache` and `fxfarm explain`: they ask the farm at `--url`, or else open the store themselves.
#include <fmt/format.h>

#include "cache/admin.hpp"
#include "cache/bundle.hpp"
#include "cache/store_calls.hpp"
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

  bool asks_farm() const { return !urls.empty() && !store.names_redis(); }

  std::vector<Argument> after(std::vector<Argument> arguments) {
    arguments.insert(
        arguments.end(),
        {{"--json", &json, "Print JSON"},
         {"--url", &urls, "Ask this farm, in place of opening a store", "FXFARM_URL"},
         {"--key-file", &key_file, "The client's credentials, which decide the namespace", "FXFARM_KEY_FILE"},
         {"--keys", &keys_directory, "Without --url: the directory of the coordinators' signing key", "FXFARM_KEYS"},
         {"--namespace", &name_space, "Without --url: the namespace"}});
    for (Argument& argument : store.store_arguments()) arguments.push_back(std::move(argument));
    return arguments;
  }
};

CacheAnswer with_store(const Flags& flags, const std::function<CacheAnswer(const cache::Records&)>& work) {
  const cache::OpenStore open(flags.store.settings(messages::default_home(), flags.keys_directory));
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
  if (!flags.asks_farm()) {
    return print(flags, verb, with_store(flags, [&](const auto& records) { return answer(records, query, false); }));
  }
  messages::Connection farm(flags.urls, flags.key_file);
  return print(flags, verb, messages::ask(farm, messages::Message::of(query)).as<CacheAnswer>());
}

int move_bundle(const Flags& flags, const std::function<cache::BundleCounts(const cache::Records&)>& move) {
  if (flags.asks_farm()) {
    throw ir::Error(ir::ErrorKind::usage,
                    "bundles go to and from a store itself, not through a farm: give --redis and --keys, or unset "
                    "FXFARM_URL for the cache in FXFARM_HOME");
  }
  return print(flags, CacheVerb::stats, with_store(flags, [&](const cache::Records& records) {
                 const cache::BundleCounts moved = move(records);
                 CacheAnswer answer{
                     records.store().location(), {}, {{"entries", moved.entries}, {"kernels", moved.kernels}}};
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
  return {std::move(name), std::move(summary), {std::move(example)}, flags->after(std::move(arguments)), [flags, verb] {
            return query(*flags, verb);
          }};
}

Command export_command() {
  const auto flags = std::make_shared<Flags>();
  return {"export",
          "Write entries and kernels to one checked file",
          {"fxfarm cache export model.fxcache", "fxfarm cache export one.fxcache 3fa94c"},
          flags->after({{"FILE", &flags->file, "The bundle to write", {}, true},
                        {"KEY", &flags->cache_keys, "Only these keys (default: everything)"}}),
          [flags] {
            return move_bundle(
                *flags, [&](const auto& records) { return export_bundle(records, flags->cache_keys, flags->file); });
          }};
}

Command import_command() {
  const auto flags = std::make_shared<Flags>();
  return {"import",
          "Add a bundle to the cache. It holds machine code, so take it only from a source that you trust",
          {"fxfarm cache import model.fxcache", "fxfarm cache import model.fxcache --redis redis://cache --keys keys/"},
          flags->after({{"FILE", &flags->file, "The bundle to read", {}, true}}),
          [flags] {
            return move_bundle(*flags, [&](const auto& records) { return import_bundle(records, flags->file); });
          }};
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
