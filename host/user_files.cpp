#include "host/user_files.hpp"

#include <fmt/format.h>
#include <iconv.h>

#include <cstring>
#include <fstream>

#include "ir/error.hpp"

namespace fxfarm::host {
namespace {

constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

/// Damaged text is given back as it is, for the parser to refuse.
std::string from_utf16(std::string bytes) {
  std::string text(2 * bytes.size(), '\0');
  char* in = bytes.data();
  char* out = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1) return bytes;
  iconv(converter, &in, &unread, &out, &room);
  iconv_close(converter);
  text.resize(text.size() - room);
  return unread == 0 ? text : bytes;
}

}  // namespace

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
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) bytes = from_utf16(std::move(bytes));
  std::string text;
  for (std::size_t i = bytes.starts_with(byte_order_mark) ? byte_order_mark.size() : 0; i < bytes.size(); ++i) {
    if (bytes[i] != '\r') {
      text += bytes[i];
    } else if (bytes[i + 1] != '\n') {
      text += '\n';
    }
  }
  return text;
}

}  // namespace fxfarm::host
