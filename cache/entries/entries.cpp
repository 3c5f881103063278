#include "cache/entries/entries.hpp"

#include <algorithm>

#include "cache/entries/explain.hpp"
#include "cache/entries/variants.hpp"
#include "cache/keys/differences.hpp"

namespace fxfarm::cache {
namespace {

using messages::Entry;
using messages::Variant;

Search with_artifact(const Records& records, Variant variant) {
  if (variant.artifact.empty()) return {.outcome = Outcome{std::move(variant)}};
  auto artifact = std::move(records.read_bytes(Kind::artifact, {variant.artifact}).front());
  if (!artifact.content) {
    return {.obstacle = Miss{Cause::damaged, "the entry's artifact " + artifact.damage.value_or("has been evicted")}};
  }
  return {.outcome = Outcome{std::move(variant), std::make_shared<std::string>(std::move(*artifact.content))}};
}

}  // namespace

Search find_outcome(const Records& records, const Lookup& lookup) {
  auto entry = records.read<Entry>(Kind::entry, lookup.key->digest);
  if (entry.damage) return {.obstacle = Miss{Cause::damaged, "the entry " + *entry.damage}};
  if (!entry.content) return {};
  Search search;
  for (Variant& variant : entry.content->variants) {
    const std::optional<std::string> broken = broken_guard(variant, lookup.program->symbols);
    if (!broken && lookup.is_unusable(variant)) return {.obstacle = Miss{Cause::damaged, "its code cannot be loaded"}};
    if (!broken) return with_artifact(records, std::move(variant));
    if (!search.obstacle) search.obstacle = {Cause::guards, "no stored variant's guards hold: " + *broken};
  }
  return search;
}

FoundGraphs find_graphs(const Records& records, const FindGraphs& request) {
  std::vector<Outcome> outcomes;
  std::vector<std::string> descriptions;
  for (const messages::GraphLink& link : request.links) {
    Entry entry = records.read<Entry>(Kind::entry, link.key).content.value_or(Entry{});
    const auto variant = std::ranges::find(entry.variants, link.artifact, &Variant::artifact);
    if (variant == entry.variants.end()) return {};
    Search search = with_artifact(records, std::move(*variant));
    if (!search.outcome || !search.outcome->artifact) return {};
    outcomes.push_back(std::move(*search.outcome));
    descriptions.push_back(records.name(Kind::description, link.key));
  }
  try {
    if (!outcomes.empty()) records.count(request.waited ? Counter::joined : Counter::hits, std::ssize(outcomes));
    records.store().touch(descriptions);
  } catch (const ir::Error&) {  // NOLINT(bugprone-empty-catch): a store that is full or read-only still serves
  }
  return {std::move(outcomes)};
}

void note_use(const Records& records, const Key& key, Counter counter) {
  if (key.level > 0) records.count(counter);  // The counters are of graphs.
  std::vector<std::string> names{records.name(Kind::description, key.digest)};
  for (const std::string& family : families_of(key.fields)) names.push_back(records.name(Kind::family, family));
  records.store().touch(names);
}

Diagnosis diagnose(const Records& records, const Lookup& lookup, std::optional<Miss> obstacle) {
  messages::Description description = describe(*lookup.key, *lookup.program);
  if (!obstacle && lookup.reason) obstacle = {Cause::changed, *lookup.reason};
  if (!obstacle && was_stored(records, *lookup.key)) obstacle = {Cause::evicted, "the entry was evicted or removed"};
  if (obstacle) {
    description.cause = obstacle->reason;
    return {std::move(*obstacle), std::move(description)};
  }
  Explained explained = explain(records, lookup.key->digest, description);
  return {{explained.cause, std::move(explained.explanation.reason)}, std::move(description)};
}

void note_miss(const Records& records, const Key& key, const Diagnosis& diagnosis) {
  remember_miss(records, key.digest, diagnosis.description);
  if (key.level > 0) records.count(Counter::misses);
  if (diagnosis.miss.cause == Cause::damaged) records.count(Counter::damaged);
}

void keep_description(const Records& records, const Lookup& lookup) {
  const std::string description = messages::encode(describe(*lookup.key, *lookup.program));
  records.store().put({records.sealed(Kind::description, lookup.key->digest, description)});
}

void keep_outcome(const Records& records, const Lookup& lookup, const Outcome& outcome) {
  const Key& key = *lookup.key;
  Entry entry = records.read<Entry>(Kind::entry, key.digest).content.value_or(Entry{});
  entry.level = key.level;
  entry.summary = key.level > 0 ? summary_of(*lookup.program) : "a frame";
  entry.label = key.names.label;
  entry.stored_at = std::chrono::system_clock::to_time_t(std::chrono::system_clock::now());
  std::vector<std::string> replaced;
  const std::vector<std::string> needed = outcome.variant.records();
  for (const Variant& old : add_variant(entry, outcome.variant)) {
    for (const std::string& id : old.records()) {
      if (std::ranges::count(needed, id) == 0) replaced.push_back(records.name(Kind::artifact, id));
    }
  }

  std::vector<Store::Record> writes;
  if (outcome.artifact) writes.push_back(records.sealed(Kind::artifact, outcome.variant.artifact, *outcome.artifact));
  writes.push_back(records.sealed(Kind::entry, key.digest, messages::encode(entry)));
  if (outcome.variant.checks.empty()) {  // A miss is compared with results, and not with the steps to one.
    std::ranges::move(join_families(records, key.digest, key.fields), std::back_inserter(writes));
  }
  records.store().put(writes);
  records.store().remove(replaced);
}

FoundKernels find_kernels(const Records& records, const FindKernels& request) {
  std::vector<std::optional<std::string>> objects;
  std::int64_t damaged = 0;
  for (auto& object : records.read_bytes(Kind::kernel, request.keys)) {
    damaged += object.damage ? 1 : 0;
    objects.push_back(std::move(object.content));
  }
  if (damaged > 0 && !request.access.read_only) records.count(Counter::damaged, damaged);
  return {std::move(objects)};
}

void keep_kernels(const Records& records, const KeepKernels& request) {
  std::vector<Store::Record> writes;
  for (std::size_t i = 0; i < request.keys.size(); ++i) {
    writes.push_back(records.sealed(Kind::kernel, request.keys[i], request.objects[i]));
  }
  records.store().put(writes);
}

}  // namespace fxfarm::cache
