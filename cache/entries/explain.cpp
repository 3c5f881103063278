#include "cache/entries/explain.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "cache/keys/differences.hpp"

namespace fxfarm::cache {
namespace {

using messages::Description;
using messages::Explanation;
using messages::KeyList;

/// A miss reads the description of each member, so this bounds its cost.
constexpr std::size_t family_size = 8;
constexpr std::size_t differences_in_reason = 3;
const std::string last_miss_id = "last-miss";

std::vector<KeyList> read_families(const Records& records, const std::vector<std::string>& ids) {
  std::vector<KeyList> lists;
  for (auto& list : records.read_all<KeyList>(Kind::family, ids)) lists.push_back(list.content.value_or(KeyList{}));
  return lists;
}

struct Neighbour {
  std::string key;
  std::string label;
  std::vector<Difference> differences;
  /// How many of the reads it has too.
  std::ptrdiff_t shared_reads = 0;

  auto distance() const { return std::pair(differences.size(), -shared_reads); }
};

/// The member that differs least, and the newest of those.
std::optional<Neighbour> nearest_in(const Records& records, std::span<const KeyList> lists, const std::string& key,
                                    const Description& description) {
  std::vector<std::string> keys;
  for (const KeyList& list : lists) {
    for (const std::string& other : list.keys) {
      if (other != key && std::ranges::count(keys, other) == 0) keys.push_back(other);
    }
  }
  std::optional<Neighbour> best;
  const auto descriptions = records.read_all<Description>(Kind::description, keys, Use::inspection);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (!descriptions[i].content) continue;
    const Description& other = *descriptions[i].content;
    const auto shared = std::ranges::mismatch(other.fields, description.fields).in1;
    Neighbour neighbour{keys[i], other.names.label, differences(other, description),
                        std::count_if(other.fields.begin(), shared, is_extension)};
    if (!neighbour.differences.empty() && (!best || neighbour.distance() < best->distance()))
      best = std::move(neighbour);
  }
  return best;
}

std::string in_a_line(std::span<const std::string> differences) {
  const std::size_t shown = std::min(differences.size(), differences_in_reason);
  std::string line = fmt::format("{}", fmt::join(differences.first(shown), "; "));
  if (shown < differences.size()) line += fmt::format("; and {} more", differences.size() - shown);
  return line;
}

}  // namespace

Explained explain(const Records& records, const std::string& key, const Description& description) {
  const std::vector<KeyList> lists = read_families(records, families_of(description.fields));
  std::optional<Neighbour> nearest = nearest_in(records, std::span(lists).first(lists.size() - 1), key, description);
  if (!nearest) {
    // Other ops on the same inputs are an edit of this program only if nothing else differs, or an early pass does.
    nearest = nearest_in(records, std::span(lists).last(1), key, description);
    const auto is_not_of_a_pass = [](const Difference& difference) { return !difference.is_of_a_pass(); };
    if (nearest && std::ranges::count_if(nearest->differences, is_not_of_a_pass) > 1) nearest.reset();
  }
  Explanation best{.key = key, .label = description.names.label, .traced_because = description.names.traced_because};
  if (nearest) {
    best.nearest = nearest->key;
    best.nearest_label = nearest->label;
    best.differences = lines_of(nearest->differences);
  }
  best.reason = description.cause.value_or(best.nearest ? in_a_line(best.differences) : "no similar graph is stored");
  return {best.nearest ? Cause::changed : Cause::cold, best};
}

bool was_stored(const Records& records, const Key& key) {
  const KeyList same_graph = read_families(records, {families_of(key.fields).front()}).front();
  return std::ranges::count(same_graph.keys, key.digest) > 0;
}

void remember_miss(const Records& records, const std::string& key, const Description& description) {
  records.store().put({records.sealed(Kind::description, key, messages::encode(description)),
                       records.sealed(Kind::family, last_miss_id, messages::encode(KeyList{{key}}))});
}

std::optional<std::string> last_miss(const Records& records) {
  const KeyList list = read_families(records, {last_miss_id}).front();
  return list.keys.empty() ? std::nullopt : std::optional(list.keys.front());
}

std::vector<Store::Record> join_families(const Records& records, const std::string& key,
                                         std::span<const messages::KeyField> fields) {
  const std::vector<std::string> ids = families_of(fields);
  std::vector<KeyList> lists = read_families(records, ids);
  std::vector<Store::Record> updated;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    std::vector<std::string>& keys = lists[i].keys;
    std::erase(keys, key);
    keys.insert(keys.begin(), key);
    keys.resize(std::min(keys.size(), family_size));
    updated.push_back(records.sealed(Kind::family, ids[i], messages::encode(lists[i])));
  }
  return updated;
}

}  // namespace fxfarm::cache
