// Files and paths that people write.
#pragma once

#include <filesystem>
#include <string>

namespace fxfarm::host {

/// Replaces a leading "~/", as no shell does in a file or in a quoted variable.
std::string with_home_expanded(const std::string& path);
/// A file that cannot be read is a `usage` error.
std::string contents_of(const std::filesystem::path& file);
/// As UTF-8 with no byte order mark, and with "\n" at the ends of lines. It also takes UTF-16, which PowerShell writes.
std::string plain_text(std::string bytes);

}  // namespace fxfarm::host
