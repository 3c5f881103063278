// What `fxfarm cache` and `fxfarm explain` ask of a coordinator. A query sees the namespace of the key that sent it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "messages/stored.hpp"

namespace fxfarm::messages {

FXFARM_ENUM(CacheVerb, list, show, remove, clear, stats, explain);

/// Answered by `CacheAnswer` or `Failed`.
struct CacheQuery {
  CacheVerb verb = CacheVerb::stats;
  /// Keys, or beginnings that only one key has. Without one, `explain` takes the last miss.
  std::vector<std::string> keys;
  /// As in `CompileRequest`.
  std::string client;
  FXFARM_FIELDS(CacheQuery, verb, keys, client);
};

struct EntryInfo {
  std::string key;
  Entry entry;
  /// Only for `show`.
  std::vector<KeyField> fields;
  /// Why the entry cannot be read.
  std::optional<std::string> damage;
  /// Only for `show`: as `Names::inputs`.
  std::map<std::string, std::string> input_names;
  FXFARM_FIELDS(EntryInfo, key, entry, fields, damage, input_names);
};

struct Explanation {
  std::string key;
  /// In a line, as the report has it.
  std::string reason;
  std::optional<std::string> nearest;
  std::vector<std::string> differences;
  /// As `Names::label`, of the key and of the nearest one.
  std::string label;
  std::string nearest_label;
  /// As in `CompileRequest`.
  std::string traced_because;
  FXFARM_FIELDS(Explanation, key, reason, nearest, differences, label, nearest_label, traced_because);
};

struct CacheAnswer {
  /// Where the store is, without credentials.
  std::string store;
  std::vector<EntryInfo> entries;
  /// For `stats`; for `remove` and `clear`, "removed".
  std::map<std::string, std::int64_t> counts;
  std::optional<Explanation> explanation;
  FXFARM_FIELDS(CacheAnswer, store, entries, counts, explanation);
};

}  // namespace fxfarm::messages
