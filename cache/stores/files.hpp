// The few file operations that the cache needs. Each throws `std::system_error`.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace fxfarm::cache {

/// Nothing if the file does not exist.
std::optional<std::string> read_file(const std::filesystem::path& path);

enum class IfPresent { replace, keep };
/// Readers see the whole file or none: it is written beside its place, under a name that starts with a dot.
void write_file(const std::filesystem::path& path, std::string_view bytes, IfPresent if_present = IfPresent::replace,
                std::filesystem::perms permissions = std::filesystem::perms{0666});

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
