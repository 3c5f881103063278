// A bundle is a row of parts. Each is a 64-bit little-endian length, and then an envelope with no secret around a
// `messages::BundledRecord`, under the part's number as its name. The last part is of the kind "end".
#include "cache/admin/bundle.hpp"

#include <endian.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>
#include <set>

#include "cache/admin/admin.hpp"
#include "cache/entries/explain.hpp"
#include "cache/entries/seal.hpp"
#include "cache/entries/variants.hpp"
#include "host/atomic_file.hpp"
#include "host/private_files.hpp"

namespace fxfarm::cache {
namespace {

namespace fs = std::filesystem;
using messages::BundledRecord;
using messages::Entry;

constexpr std::string_view last_part = "end";

[[noreturn]] void fail(const fs::path& file, std::string_view cause) {
  throw ir::Error(ir::ErrorKind::invalid, fmt::format("{}: {}", file.string(), cause));
}

/// Leaves the file as it was unless `finish` succeeds.
class BundleWriter {
 public:
  explicit BundleWriter(const fs::path& file) : file_(file, host::Draft::visible, host::private_file) {}

  void add(std::string_view kind, const std::string& id, std::string content) {
    const BundledRecord record{std::string(kind), id, {std::move(content)}};
    const std::string sealed = seal(std::to_string(parts_++), messages::encode(record), "");
    const std::uint64_t length = htole64(sealed.size());
    file_.write({reinterpret_cast<const char*>(&length), sizeof length});
    file_.write(sealed);
  }

  void finish() {
    add(last_part, "", "");
    file_.publish();
  }

 private:
  host::AtomicFile file_;
  std::int64_t parts_ = 0;
};

void each_part(const fs::path& file, const std::function<void(Kind, const BundledRecord&)>& take) {
  std::error_code error;
  std::uint64_t left = fs::file_size(file, error);
  if (error) fail(file, error.message());
  std::ifstream in(file, std::ios::binary);
  if (!in) fail(file, std::strerror(errno));
  for (std::int64_t part = 0;; ++part) {
    std::uint64_t length = 0;
    if (!in.read(reinterpret_cast<char*>(&length), sizeof length) || le64toh(length) > left - sizeof length) {
      fail(file, part == 0 ? "it is no cache bundle, or is truncated" : "the bundle is truncated");
    }
    std::string sealed(le64toh(length), '\0');
    in.read(sealed.data(), std::ssize(sealed));
    left -= sizeof length + sealed.size();
    BundledRecord record;
    try {
      record = messages::decode<BundledRecord>(unseal(std::to_string(part), sealed, ""));
      if (record.kind == ir::name_of(Kind::entry)) messages::decode<Entry>(record.content.data);
    } catch (const ir::Error& cause) {
      fail(file, fmt::format("part {} of the bundle {}", part, cause.what()));
    }
    if (record.kind == last_part) break;
    const std::optional<Kind> kind = ir::enum_named<Kind>(record.kind);
    if (!kind || *kind > Kind::description || record.id.empty()) {
      fail(file, fmt::format("part {} of the bundle is of an unknown kind", part));
    }
    take(*kind, record);
  }
  if (left > 0) fail(file, "the bundle goes on after its end");
}

/// Why an export left records out.
class Omissions {
 public:
  void add(Kind kind, const std::optional<std::string>& damage) {
    ++counts_[fmt::format("the {} {}", ir::name_of(kind), damage.value_or("has been evicted or removed"))];
  }

  std::vector<std::string> causes() const {
    std::vector<std::string> lines;
    for (const auto& [cause, count] : counts_) {
      lines.push_back(fmt::format("{} record{}: {}", count, count == 1 ? "" : "s", cause));
    }
    return lines;
  }

  [[noreturn]] void fail(std::string message) const {
    for (const std::string& cause : causes()) message += "; skipped " + cause;
    throw ir::Error(ir::ErrorKind::invalid, message);
  }

 private:
  std::map<std::string, std::int64_t> counts_;
};

bool copy_record(const Records& records, Kind kind, const std::string& id, BundleWriter& bundle, Omissions& omitted) {
  Records::Read<std::string> record = std::move(records.read_bytes(kind, {id}).front());
  if (!record.content) {
    omitted.add(kind, record.damage);
    return false;
  }
  bundle.add(ir::name_of(kind), id, std::move(*record.content));
  return true;
}

/// The entry follows its artifacts, as it does in a store.
bool export_entry(const Records& records, const std::string& key, BundleWriter& bundle, Omissions& omitted) {
  Records::Read<Entry> read = records.read<Entry>(Kind::entry, key);
  if (!read.content) omitted.add(Kind::entry, read.damage);
  Entry entry = std::move(read.content).value_or(Entry{});
  const auto copy = [&](const std::string& id) { return copy_record(records, Kind::artifact, id, bundle, omitted); };
  std::erase_if(entry.variants, [&](const auto& variant) { return !std::ranges::all_of(variant.records(), copy); });
  if (entry.variants.empty()) return false;
  bundle.add(ir::name_of(Kind::entry), key, messages::encode(entry));
  copy_record(records, Kind::description, key, bundle, omitted);
  return true;
}

/// The steps to an entry whose passes read something, and the graphs of a frame.
std::set<std::string> keys_needed_by(const Records& records, const std::string& key) {
  std::set<std::string> keys;
  const Entry entry = records.read<Entry>(Kind::entry, key).content.value_or(Entry{});
  for (const messages::Variant& variant : entry.variants) {
    keys.insert(variant.via.begin(), variant.via.end());
    for (const messages::GraphLink& graph : variant.graphs) keys.insert(graph.key);
  }
  return keys;
}

/// The bundle's variants come first, and those that the store had stay behind them.
std::string merged_entry(const Records& records, const BundledRecord& record) {
  auto entry = messages::decode<Entry>(record.content.data);
  const std::vector<messages::Variant> imported = std::move(entry.variants);
  entry.variants = records.read<Entry>(Kind::entry, record.id).content.value_or(Entry{}).variants;
  for (auto variant = imported.rbegin(); variant != imported.rend(); ++variant) add_variant(entry, *variant);
  return messages::encode(entry);
}

/// To the coordinators that have that key, the new record would be a damaged one in place of a sound one.
void check_signer(const Records& records, Kind kind, const std::string& id) {
  if (records.read_bytes(kind, {id}, Use::inspection).front().damage != signed_with_another_key) return;
  throw ir::Error(ir::ErrorKind::invalid,
                  fmt::format("nothing was imported: it would replace records in {} that are signed with another key. "
                              "Give the coordinators' --keys. If that key is no longer in use, run `fxfarm cache "
                              "clear` first",
                              place_of(records)));
}

std::vector<Store::Record> families_with(const Records& records, const BundledRecord& description) {
  return join_families(records, description.id,
                       messages::decode<messages::Description>(description.content.data).fields);
}

void check_signers(const Records& records, Kind kind, const BundledRecord& record) {
  check_signer(records, kind, record.id);
  if (kind != Kind::description) return;
  const std::size_t id_start = records.name(Kind::family, "").size();
  for (const Store::Record& family : families_with(records, record)) {
    check_signer(records, Kind::family, family.name.substr(id_start));
  }
}

}  // namespace

BundleCounts export_bundle(const Records& records, const std::vector<std::string>& keys, const fs::path& file) try {
  BundleWriter bundle(file);
  BundleCounts counts;
  Omissions omitted;
  std::set<std::string> steps;
  for (const std::string& start : keys) {
    const std::string key = full_key(records, start);
    if (!export_entry(records, key, bundle, omitted)) {
      omitted.fail(fmt::format("the key {} has no entry that can be read", start));
    }
    ++counts.entries;
    steps.merge(keys_needed_by(records, key));
  }
  for (const std::string& key : steps)
    ++(export_entry(records, key, bundle, omitted) ? counts.entries : counts.skipped);
  if (keys.empty()) {
    for (const std::string& key : records.ids(Kind::entry)) {
      ++(export_entry(records, key, bundle, omitted) ? counts.entries : counts.skipped);
    }
    for (const std::string& key : records.ids(Kind::kernel)) {
      counts.kernels += copy_record(records, Kind::kernel, key, bundle, omitted) ? 1 : 0;
    }
  }
  // An image that was built around an empty bundle would only show it by compiling everything again.
  if (counts.entries + counts.kernels == 0) omitted.fail("there is nothing to export in " + place_of(records));
  bundle.finish();
  counts.causes = omitted.causes();
  return counts;
} catch (const std::system_error& error) {
  fail(file, error.code().message());
}

BundleCounts import_bundle(const Records& records, const fs::path& file) {
  BundleCounts counts;
  each_part(file, [&](Kind kind, const BundledRecord& record) {
    check_signers(records, kind, record);
    counts.entries += kind == Kind::entry ? 1 : 0;
    counts.kernels += kind == Kind::kernel ? 1 : 0;
  });
  each_part(file, [&](Kind kind, const BundledRecord& record) {
    const std::string& content = record.content.data;
    records.store().put(
        {records.sealed(kind, record.id, kind == Kind::entry ? merged_entry(records, record) : content)});
    if (kind == Kind::description) records.store().put(families_with(records, record));
  });
  records.store().trim();
  return counts;
}

}  // namespace fxfarm::cache
