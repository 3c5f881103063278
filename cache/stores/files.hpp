// Reads and locks files that other processes replace and remove. Each throws `std::system_error`.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace fxfarm::cache {

/// Nothing if the file does not exist.
std::optional<std::string> read_file(const std::filesystem::path& path);

/// Excludes other threads and processes. The kernel frees it if its process dies.
class FileLock {
 public:
  explicit FileLock(const std::filesystem::path& path);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  int descriptor_;
};

}  // namespace fxfarm::cache
