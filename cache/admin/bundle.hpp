// Moves entries between stores in one checked file. Signatures do not travel: an import signs with its own key.
#pragma once

#include <filesystem>

#include "cache/entries/records.hpp"

namespace fxfarm::cache {

struct BundleCounts {
  std::int64_t entries = 0;
  std::int64_t kernels = 0;
  /// Entries that an export left out, because they were damaged or partly evicted.
  std::int64_t skipped = 0;
  /// Why records were left out, such as "2 records: the entry is truncated".
  std::vector<std::string> causes;
};

/// Without `keys`, every entry and every kernel of the namespace. The file is not encrypted, so it is private.
BundleCounts export_bundle(const Records& records, const std::vector<std::string>& keys,
                           const std::filesystem::path& file);

/// Checks the whole file first, so a damaged one is an `invalid` error that changes nothing. So is one that
/// would replace a record of another signing key.
BundleCounts import_bundle(const Records& records, const std::filesystem::path& file);

}  // namespace fxfarm::cache
