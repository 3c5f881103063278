// Keeps secrets out of git, source packages and images, through the ignore files of the project that they lie in. Each
// function says on stderr what it changed in the project, or could not.
#pragma once

#include <filesystem>

namespace fxfarm::cli {

void have_key_directory_ignored(const std::filesystem::path& directory);
void have_file_ignored(const std::filesystem::path& file);

}  // namespace fxfarm::cli
