#include "cli/ignore_files.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <functional>
#include <string>
#include <vector>

#include "host/atomic_file.hpp"
#include "host/private_files.hpp"
#include "host/user_files.hpp"

namespace fxfarm::cli {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

struct IgnoreFile {
  std::string name;
  /// A folder that holds one of these is one from which a tool collects files.
  Names markers;
  /// With an extension after it, the pattern for all such files at any depth.
  std::string everywhere;
};

const IgnoreFile for_git{".gitignore", {".git"}, "*"};
/// Some of Python's build back ends read no .gitignore but that of the project's top folder.
const IgnoreFile for_packages{".gitignore", {"pyproject.toml"}, "*"};
const IgnoreFile for_images{
    ".dockerignore", {".dockerignore", "Dockerfile", "Containerfile", "docker/Dockerfile"}, "**/*"};

bool holds(const fs::path& folder, const std::string& name) {
  std::error_code unreadable;
  return fs::exists(folder / name, unreadable);
}

/// git and Docker escape differently, but to both '?' is any character.
std::string literal(std::string path) {
  std::ranges::replace_if(
      path, [](char c) { return std::string_view("!*[]\\ \t\r\n").find(c) != std::string_view::npos; }, '?');
  return path;
}

/// `patterns` start from `place`, which is `folder` or lies below it.
void add(const IgnoreFile& kind, const fs::path& folder, const fs::path& place, const Names& patterns) {
  const fs::path file = folder / kind.name;
  std::ifstream old(file, std::ios::binary);
  const std::string text = '\n' + host::plain_text({std::istreambuf_iterator<char>(old), {}});
  const auto has = [lines = text + '\n'](const std::string& line) {
    return lines.find('\n' + line + '\n') != std::string::npos;
  };
  const fs::path way = literal((fs::path("/") / place.lexically_relative(folder)).lexically_normal());
  std::string added;
  for (const std::string& pattern : patterns) {
    const std::string line = way / pattern;
    const std::string extension = fs::path(pattern).extension();
    if (!has(line) && (extension.empty() || !has(kind.everywhere + extension))) added += line + '\n';
  }
  if (added.empty()) return;
  if (std::ofstream(file, std::ios::app) << (text.ends_with('\n') ? "" : "\n") << added << std::flush) {
    fmt::print(stderr, "{} now leaves the keys out.\n", file.string());
  } else {
    if (std::error_code ignored; !old.is_open() && fs::is_empty(file, ignored)) fs::remove(file, ignored);
    fmt::print(stderr, "fxfarm: cannot write to {}; take care that the keys are left out there.\n", file.string());
  }
}

/// Docker and Podman read these in place of a .dockerignore. Their patterns too start from the context, `folder`.
std::vector<IgnoreFile> replacements_for_images(const fs::path& folder) {
  std::vector<IgnoreFile> kinds;
  for (const fs::path& beside : {folder, folder / "docker"}) {
    std::error_code unreadable;
    for (fs::directory_iterator file(beside, unreadable), end; file != end; file.increment(unreadable)) {
      const fs::path& path = file->path();
      const bool is_for_one_file = path.extension() == ".dockerignore" || path.extension() == ".containerignore";
      if (is_for_one_file || path == folder / ".containerignore") {
        kinds.push_back({path.lexically_relative(folder), {}, for_images.everywhere});
      }
    }
  }
  return kinds;
}

void add_in_project(const std::vector<IgnoreFile>& kinds, const fs::path& place, const Names& patterns) {
  for (fs::path folder = place; folder.has_relative_path(); folder = folder.parent_path()) {
    for (const IgnoreFile& kind : kinds) {
      if (std::ranges::any_of(kind.markers, std::bind_front(holds, folder))) add(kind, folder, place, patterns);
    }
    for (const IgnoreFile& kind : replacements_for_images(folder)) add(kind, folder, place, patterns);
    if (holds(folder, ".git")) break;
  }
}

}  // namespace

void have_key_directory_ignored(const fs::path& directory) {
  const fs::path place = fs::canonical(directory);
  const Names secrets{"*.key", "*.password"};
  // One of its own changes no file of the project's, and holds in a repository that is made later.
  if (!holds(place, for_git.name) && !holds(place, ".git")) {
    host::write_file(place / for_git.name, "/.gitignore\n/allowed/\n*.key\n*.password\n", host::IfPresent::keep,
                     host::private_file);
  }
  add(for_git, place, place, secrets);
  add_in_project({for_packages, for_images}, place, secrets);
}

void have_file_ignored(const fs::path& file) {
  const fs::path path = fs::canonical(file);
  add_in_project({for_git, for_packages, for_images}, path.parent_path(), {literal(path.filename())});
}

}  // namespace fxfarm::cli
