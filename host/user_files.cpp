#include "host/user_files.hpp"

#include <fmt/format.h>
#include <unicode/ucnv.h>
#include <unicode/unistr.h>

#include <cstring>
#include <fstream>

#include "ir/error.hpp"

namespace fxfarm::host {

std::string with_home_expanded(const std::string& path) {
  const char* home = std::getenv("HOME");
  return home != nullptr && path.starts_with("~/") ? home + path.substr(1) : path;
}

std::string contents_of(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  std::error_code ignored;
  if (!stream || std::filesystem::is_directory(file, ignored)) {
    const char* cause = std::strerror(stream ? EISDIR : errno);
    throw ir::Error(ir::ErrorKind::usage, fmt::format("cannot read {}: {}", file.string(), cause));
  }
  return {std::istreambuf_iterator<char>(stream), {}};
}

std::string plain_text(std::string bytes) {
  const auto size = static_cast<std::int32_t>(bytes.size());
  std::int32_t mark = 0;
  UErrorCode status = U_ZERO_ERROR;
  const char* encoding = ucnv_detectUnicodeSignature(bytes.data(), size, &mark, &status);
  // The mark of UTF-7 is "+/v8", with which a password may start.
  if (encoding != nullptr && std::string_view(encoding) != "UTF-7") {
    const icu::UnicodeString decoded(bytes.data() + mark, size - mark, encoding);
    bytes.clear();
    decoded.toUTF8String(bytes);
  }
  std::string text;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i] != '\r' || bytes[i + 1] != '\n') text += bytes[i] == '\r' ? '\n' : bytes[i];
  }
  return text;
}

}  // namespace fxfarm::host
