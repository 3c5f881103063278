#include "cache/admin/admin.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "cache/entries/explain.hpp"
#include "host/hash.hpp"
#include "ir/words.hpp"

namespace fxfarm::cache {
namespace {

using messages::CacheVerb;
using messages::Description;
using messages::Entry;
using messages::EntryInfo;
using Counts = std::map<std::string, std::int64_t>;
using Keys = std::vector<std::string>;

/// Records in one call, so that neither side buffers a whole store.
constexpr std::size_t batch_size = 1000;
constexpr std::string_view before_namespace = ", namespace ";

[[noreturn]] void not_found(const std::string& message) { throw ir::Error(ir::ErrorKind::invalid, message); }

void in_batches(const Keys& items, const std::function<void(const Keys&)>& take) {
  for (std::size_t start = 0; start < items.size(); start += batch_size) {
    take({items.begin() + start, items.begin() + std::min(start + batch_size, items.size())});
  }
}

/// Newest first. Keys without an entry are left out.
std::vector<EntryInfo> entries_of(const Records& records, const Keys& keys) {
  std::vector<EntryInfo> entries;
  in_batches(keys, [&](const Keys& batch) {
    auto read = records.read_all<Entry>(Kind::entry, batch, Use::inspection);
    for (std::size_t i = 0; i < batch.size(); ++i) {
      if (!read[i].content && !read[i].damage) continue;
      entries.push_back({batch[i], std::move(read[i].content).value_or(Entry{}), {}, read[i].damage});
    }
  });
  std::ranges::sort(entries, [](const EntryInfo& a, const EntryInfo& b) {
    return std::tie(b.entry.stored_at, a.key) < std::tie(a.entry.stored_at, b.key);
  });
  return entries;
}

EntryInfo entry_of(const Records& records, const std::string& key) {
  std::vector<EntryInfo> entries = entries_of(records, {key});
  if (entries.empty()) not_found(fmt::format("the key {} has no entry", key));
  return std::move(entries.front());
}

EntryInfo show(const Records& records, const std::string& key) {
  EntryInfo info = entry_of(records, key);
  Description description = records.read<Description>(Kind::description, key).content.value_or(Description{});
  info.fields = std::move(description.fields);
  info.input_names = std::move(description.names.inputs);
  return info;
}

std::int64_t remove(const Records& records, const Keys& keys) {
  Keys names;
  for (const std::string& key : keys) {
    const EntryInfo info = entry_of(records, key);
    names.push_back(records.name(Kind::entry, key));
    names.push_back(records.name(Kind::description, key));
    for (const messages::Variant& variant : info.entry.variants) {
      for (const std::string& id : variant.records()) names.push_back(records.name(Kind::artifact, id));
    }
  }
  records.store().remove(names);
  return std::ssize(keys);
}

/// Leases stay, so that compiles in flight are not doubled.
std::int64_t clear(const Records& records) {
  Keys names;
  std::int64_t entries = 0;
  for (Store::Listed& record : records.store().list(records.prefix())) {
    entries += record.name.starts_with(records.name(Kind::entry, "")) ? 1 : 0;
    if (!record.name.starts_with(records.name(Kind::lease, ""))) names.push_back(std::move(record.name));
  }
  in_batches(names, [&](const Keys& batch) { records.store().remove(batch); });
  return entries;
}

Counts stats(const Records& records) {
  Counts counts{{"entries", 0}, {"artifacts", 0}, {"kernels", 0}, {"bytes", 0}};
  for (const Store::Listed& record : records.store().list(records.prefix())) {
    const auto is_a = [&](Kind kind) { return record.name.starts_with(records.name(kind, "")) ? 1 : 0; };
    counts["entries"] += is_a(Kind::entry);
    counts["artifacts"] += is_a(Kind::artifact);
    counts["kernels"] += is_a(Kind::kernel);
    counts["bytes"] += static_cast<std::int64_t>(record.bytes);
  }
  for (const std::string_view counter : ir::spellings_of<Counter>) {
    const std::string text =
        records.store().get({records.name(Kind::counter, counter)}, Use::inspection)[0].value_or("");
    std::from_chars(text.data(), text.data() + text.size(), counts[std::string(counter)]);
  }
  return counts;
}

messages::Explanation explain_key(const Records& records, const Keys& keys) {
  const std::optional<std::string> key = keys.empty() ? last_miss(records) : keys.front();
  if (!key) not_found(fmt::format("nothing has missed in the cache at {} yet", records.store().location()));
  const auto description = records.read<Description>(Kind::description, *key);
  if (!description.content) {
    not_found(fmt::format("the description of the key {} {}", *key, description.damage.value_or("is not stored")));
  }
  return explain(records, *key, *description.content).explanation;
}

}  // namespace

std::string place_of(const Records& records) {
  const std::string& prefix = records.prefix();
  return fmt::format("{}{}{}", records.store().location(), before_namespace, prefix.substr(0, prefix.size() - 1));
}

Place place_in(const messages::CacheAnswer& answer) {
  const std::size_t at = answer.store.rfind(before_namespace);
  if (at == std::string::npos) return {answer.store};
  return {answer.store.substr(0, at), answer.store.substr(at + before_namespace.size())};
}

std::string full_key(const Records& records, std::string_view start) {
  std::string wanted = ir::lower_case(std::string(start));
  if (wanted.empty() || wanted.size() > 2 * host::digest_bytes ||
      wanted.find_first_not_of("0123456789abcdef") != wanted.npos) {
    throw ir::Error(ir::ErrorKind::usage, fmt::format("'{}' is no key: a key is up to 64 hex digits", start));
  }
  if (wanted.size() == 2 * host::digest_bytes) return wanted;
  std::set<std::string> matches;
  for (const Kind kind : {Kind::entry, Kind::description}) {
    for (std::string& key : records.ids(kind)) {
      if (key.starts_with(wanted)) matches.insert(std::move(key));
    }
  }
  if (matches.empty()) not_found(fmt::format("no key starts with {}", wanted));
  if (matches.size() > 1) not_found(fmt::format("{} keys start with {}: give more digits", matches.size(), wanted));
  return *matches.begin();
}

messages::CacheAnswer answer(const Records& records, const messages::CacheQuery& query, bool read_only) {
  if (read_only && (query.verb == CacheVerb::remove || query.verb == CacheVerb::clear)) {
    throw ir::Error(ir::ErrorKind::refused, "a read-only key cannot remove entries");
  }
  Keys keys;
  for (const std::string& start : query.keys) {
    std::string key = full_key(records, start);
    if (std::ranges::count(keys, key) == 0) keys.push_back(std::move(key));
  }
  messages::CacheAnswer result{.store = place_of(records)};
  switch (query.verb) {
    case CacheVerb::list: result.entries = entries_of(records, records.ids(Kind::entry)); break;
    case CacheVerb::show:
      for (const std::string& key : keys) result.entries.push_back(show(records, key));
      break;
    case CacheVerb::remove: result.counts["removed"] = remove(records, keys); break;
    case CacheVerb::clear: result.counts["removed"] = clear(records); break;
    case CacheVerb::stats: result.counts = stats(records); break;
    case CacheVerb::explain: result.explanation = explain_key(records, keys); break;
  }
  return result;
}

}  // namespace fxfarm::cache
