// What tells one program, plug-in or machine from another.
#pragma once

#include <filesystem>
#include <string>

namespace fxfarm::host {

/// The GNU build id of an ELF file, in hex.
std::string build_of(const std::filesystem::path& program);
/// A digest of the file's contents, in hex.
std::string hash_of_file(const std::filesystem::path& path);
std::string host_name();

}  // namespace fxfarm::host
