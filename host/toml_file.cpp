#include "host/toml_file.hpp"

#include <fmt/format.h>

#include "host/user_files.hpp"
#include "ir/error.hpp"

namespace fxfarm::host {

toml::table parse_toml(std::string bytes, const std::filesystem::path& file) {
  constexpr std::string_view no_break_space = "\xC2\xA0";  // What is copied from a web page has them.
  std::string text = plain_text(std::move(bytes));
  for (std::size_t at = 0; (at = text.find(no_break_space, at)) != std::string::npos;) {
    text.replace(at, no_break_space.size(), " ");
  }
  try {
    return toml::parse(text, file.string());
  } catch (const toml::parse_error& error) {
    throw ir::Error(ir::ErrorKind::usage,
                    fmt::format("{}:{}: {}", file.string(), error.source().begin.line, error.description()));
  }
}

std::string place_of(const toml::node& node) {
  return fmt::format("{}:{}", *node.source().path, node.source().begin.line);
}

}  // namespace fxfarm::host
