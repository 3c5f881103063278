#include "cli/input.hpp"

#include <fmt/core.h>

#include <iostream>

#include "host/user_files.hpp"
#include "ir/error.hpp"

namespace fxfarm::cli {

std::string read_input(const std::string& file) {
  if (file == "-") return {std::istreambuf_iterator<char>(std::cin), {}};
  return host::contents_of(file);
}

std::optional<std::string> set_from_variable(messages::Options& options, const std::string& name) {
  std::string variable = "FXFARM_";
  for (const char letter : name) variable += static_cast<char>(std::toupper(letter));
  const char* text = std::getenv(variable.c_str());
  if (text == nullptr || *text == '\0') return std::nullopt;
  try {
    messages::set_option(options, name, text);
  } catch (const ir::Error& error) {
    throw ir::Error(error.kind(), fmt::format("{}: {}", variable, error.what()));
  }
  return variable;
}

}  // namespace fxfarm::cli
