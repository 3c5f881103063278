#include "cache/keys/names.hpp"

#include <algorithm>

namespace fxfarm::cache {
namespace {

/// Longer than any name that a person would read, and small beside the entry that each hit loads.
constexpr std::size_t max_name_bytes = 200;

/// Cuts between characters, since a client decodes a reason as UTF-8.
std::string shortened(std::string_view text) {
  if (text.size() <= max_name_bytes) return std::string(text);
  std::size_t end = max_name_bytes;
  while (end > 0 && (static_cast<unsigned char>(text[end]) & 0xc0U) == 0x80U) --end;
  return std::string(text.substr(0, end)) + "...";
}

/// A label is a path, or ends with one in parentheses.
std::string without_directory(std::string_view label) {
  const std::size_t last_slash = label.rfind('/');
  const std::size_t open = std::min(label.find(" (/"), label.substr(0, last_slash).rfind(" ("));
  if (label.starts_with('/') || open == std::string_view::npos) return file_name_in(label);
  const std::string_view start = label.substr(0, open + 2);
  return shortened(start) + file_name_in(label.substr(start.size()));
}

}  // namespace

messages::Names names_in(const messages::CompileRequest& request, std::span<const std::string> subjects) {
  messages::Names names{.label = without_directory(request.label), .traced_because = shortened(request.traced_because)};
  for (std::size_t i = 0; i < std::min(subjects.size(), request.input_names.size()); ++i) {
    if (!request.input_names[i].empty()) names.inputs[subjects[i]] = shortened(request.input_names[i]);
  }
  return names;
}

std::string file_name_in(std::string_view path) { return shortened(path.substr(path.rfind('/') + 1)); }

std::string named(const std::string& subject, const std::map<std::string, std::string>& names) {
  const auto name = names.find(subject);
  return name == names.end() ? subject : name->second + ", " + subject;
}

}  // namespace fxfarm::cache
