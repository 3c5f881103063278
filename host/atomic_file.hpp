// Writes a file so that readers see all of it or none. Each function throws `std::system_error`.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

namespace fxfarm::host {

enum class IfPresent { replace, keep };

/// A draft outlives a process that is killed. Where nothing sweeps it up, people must be able to see it.
enum class Draft { hidden, visible };

/// Grows beside its place, as a draft with a name of its own, and vanishes unless it is published.
class AtomicFile {
 public:
  /// With no `permissions`, the umask decides.
  AtomicFile(std::filesystem::path path, Draft draft, std::optional<std::filesystem::perms> permissions = std::nullopt);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes) const;
  /// Gives false if another file has the place and keeps it.
  bool publish(IfPresent if_present = IfPresent::replace);

 private:
  std::filesystem::path path_;
  std::filesystem::path draft_;
  int descriptor_;
};

bool write_file(const std::filesystem::path& path, std::string_view bytes, IfPresent if_present = IfPresent::replace,
                std::optional<std::filesystem::perms> permissions = std::nullopt);

}  // namespace fxfarm::host
