// The assembly of an artifact's kernels.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace fxfarm::cli {

struct Listing {
  std::string name;
  std::string symbol;
  std::string text;
  /// Such as ".s".
  std::string extension;
};

/// Takes an encoded artifact of any version.
std::vector<Listing> listings_of(std::string_view artifact);

/// A file for each kernel. Its name has the kernel's ops and then its digest, so equal names mean equal code.
void write_assembly(std::string_view artifact, const std::filesystem::path& folder);

}  // namespace fxfarm::cli
