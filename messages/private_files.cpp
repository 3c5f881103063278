#include "messages/private_files.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <memory>

#include "ir/error.hpp"
#include "messages/user_files.hpp"

namespace fxfarm::messages {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot_read(const fs::path& path) {
  throw ir::Error(ir::ErrorKind::usage, fmt::format("cannot read {}: {}", path.string(), std::strerror(errno)));
}

void check_writers(const fs::path& path, const struct stat& info, uid_t keeper) {
  if (info.st_uid != geteuid() && info.st_uid != 0 && info.st_uid != keeper) {
    throw ir::Error(ir::ErrorKind::usage,
                    fmt::format("{} belongs to another user (uid {}), so it is not trusted with keys; see `chown`",
                                path.string(), info.st_uid));
  }
  // In a sticky directory, as Kubernetes mounts secrets, others can only add files, and those give themselves away.
  const bool is_sticky = S_ISDIR(info.st_mode) && (info.st_mode & S_ISVTX) != 0;
  if ((info.st_mode & (S_IWGRP | S_IWOTH)) != 0 && !S_ISLNK(info.st_mode) && !is_sticky) {
    throw ir::Error(ir::ErrorKind::usage,
                    fmt::format("other users can write to {}, so it is not trusted with keys; run `chmod go-w` on it",
                                path.string()));
  }
}

void check_link(const fs::path& path, uid_t keeper) {
  struct stat info{};
  if (lstat(path.c_str(), &info) == 0 && S_ISLNK(info.st_mode)) check_writers(path, info, keeper);
}

}  // namespace

void make_private_directory(const fs::path& directory) {
  if (mkdir(directory.c_str(), S_IRWXU) == 0) {
    chmod(directory.c_str(), S_IRWXU);  // Gives back what the umask took.
  } else if (const int code = errno; !fs::is_directory(directory)) {
    throw std::system_error(code == EEXIST ? ENOTDIR : code, std::generic_category());
  }
}

void make_private_directories(const fs::path& directory) {
  fs::path made;
  for (const fs::path& part : directory) make_private_directory(made /= part);
}

void prepare_home(const fs::path& home) try {
  make_private_directories(home);
  std::error_code missing;
  for (const char* folder : {"cache", "failures"}) {
    // Where others can write to the home, a link could be theirs, and lead to anything.
    if (fs::is_directory(fs::symlink_status(home / folder, missing))) chmod((home / folder).c_str(), S_IRWXU);
  }
} catch (const std::system_error&) {
  return;
}

uid_t owner_of(const fs::path& path) {
  struct stat info{};
  return stat(path.c_str(), &info) == 0 ? info.st_uid : 0;
}

std::string read_key(const fs::path& file, uid_t keeper) {
  check_link(file, keeper);
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(std::fopen(file.c_str(), "rbe"), std::fclose);
  struct stat info{};
  if (!stream || fstat(fileno(stream.get()), &info) != 0) cannot_read(file);
  // What was opened is checked, and not the name, which may lead elsewhere by now.
  if (!S_ISDIR(info.st_mode)) check_writers(file, info, keeper);
  std::string bytes;
  std::array<char, BUFSIZ> block{};
  while (std::feof(stream.get()) == 0) {
    bytes.append(block.data(), std::fread(block.data(), 1, block.size(), stream.get()));
    if (std::ferror(stream.get()) != 0) cannot_read(file);
  }
  return bytes;
}

void check_key_directory(const fs::path& directory, uid_t keeper) {
  check_link(directory, keeper);
  struct stat info{};
  if (stat(directory.c_str(), &info) == 0) check_writers(directory, info, keeper);
}

std::string read_key(const fs::path& file) { return read_key(file, owner_of(file.parent_path() / ".")); }

std::string read_password(const fs::path& file) {
  constexpr std::string_view spaces = " \t\n";
  std::string text = plain_text(read_key(file));
  text.erase(0, text.find_first_not_of(spaces));
  text.erase(text.find_last_not_of(spaces) + 1);
  if (text.empty() || text.find('\n') != std::string::npos) {
    throw ir::Error(ir::ErrorKind::usage, fmt::format("{} must hold a password, on one line", file.string()));
  }
  return text;
}

}  // namespace fxfarm::messages
