#include "cli/input.hpp"

#include <fmt/core.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "ir/error.hpp"

namespace fxfarm::cli {

std::string read_input(const std::string& file) {
  if (file == "-") return {std::istreambuf_iterator<char>(std::cin), {}};
  std::ifstream stream(file, std::ios::binary);
  if (!stream || std::filesystem::is_directory(file)) {
    const char* cause = std::strerror(stream ? EISDIR : errno);
    throw ir::Error(ir::ErrorKind::usage, fmt::format("cannot read {}: {}", file, cause));
  }
  return {std::istreambuf_iterator<char>(stream), {}};
}

}  // namespace fxfarm::cli
