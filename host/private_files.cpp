#include "host/private_files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <memory>

#include "host/atomic_file.hpp"
#include "host/user_files.hpp"
#include "ir/error.hpp"

namespace fxfarm::host {
namespace {

namespace fs = std::filesystem;

/// By name, since a home may be a folder that holds the user's files too.
constexpr std::string_view home_patterns =
    "# fxfarm's own files\n/signing.key\n/cache/\n/failures/\n/farm.log\n/farm.log.old\n/.fxfarm-draft-*\n";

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

/// Only to a plain file of this user's: where others can write to the home, a link could lead to anything.
void add_home_patterns(const fs::path& file) {
  const int descriptor = open(file.c_str(), O_WRONLY | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return;
  struct stat info{};
  if (fstat(descriptor, &info) == 0 && S_ISREG(info.st_mode) && info.st_uid == geteuid() && info.st_nlink == 1) {
    // Many ranks start at once, and one of them is enough. A file system without locks refuses in another way.
    const bool is_busy = flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    std::ifstream stream(file, std::ios::binary);
    const std::string text = '\n' + plain_text({std::istreambuf_iterator<char>(stream), {}});
    if (!is_busy && stream && (text + '\n').find("\n/signing.key\n") == std::string::npos) {
      const std::string added = fmt::format("{}{}", text.ends_with('\n') ? "" : "\n", home_patterns);
      [[maybe_unused]] const ssize_t written = write(descriptor, added.data(), added.size());
    }
  }
  close(descriptor);
}

void keep_out_of_git(const fs::path& home) {
  const fs::path file = home / ".gitignore";
  if (std::error_code missing; fs::exists(fs::symlink_status(file, missing))) return add_home_patterns(file);
  // At the top of a repository it is the file to which the user will add patterns, and so git must see it.
  const std::string_view itself = fs::exists(home / ".git") ? "" : "/.gitignore\n";
  write_file(file, fmt::format("{}{}", home_patterns, itself), IfPresent::keep, private_file);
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
  keep_out_of_git(home);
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

}  // namespace fxfarm::host
