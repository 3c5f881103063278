#include "host/atomic_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>
#include <utility>

#include "host/hash.hpp"

namespace fxfarm::host {
namespace {

namespace fs = std::filesystem;

constexpr fs::perms open_to_all{0666};

[[noreturn]] void fail() { throw std::system_error(errno, std::generic_category()); }

}  // namespace

AtomicFile::AtomicFile(fs::path path, Draft draft, std::optional<fs::perms> permissions)
    : path_(std::move(path)),
      draft_(path_.parent_path() / ((draft == Draft::hidden ? ".fxfarm-draft-" : "fxfarm-draft-") + random_token())),
      descriptor_(::open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                         static_cast<mode_t>(permissions.value_or(open_to_all)))) {
  if (descriptor_ < 0) fail();
  // Gives back what the umask took. A file system with no permissions refuses, which does no harm.
  if (permissions) ::fchmod(descriptor_, static_cast<mode_t>(*permissions));
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  ::unlink(draft_.c_str());
}

void AtomicFile::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail();
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
}

bool AtomicFile::publish(IfPresent if_present) {
  // NFS reports a full disk only here.
  if (::close(std::exchange(descriptor_, -1)) != 0) fail();
  if (if_present == IfPresent::keep) {
    if (::link(draft_.c_str(), path_.c_str()) == 0) return true;
    // Some file systems have no hard links. There the last of two writers in the same instant wins.
    if (errno == EEXIST || fs::exists(path_)) return false;
  }
  if (::rename(draft_.c_str(), path_.c_str()) != 0) fail();
  return true;
}

bool write_file(const fs::path& path, std::string_view bytes, IfPresent if_present,
                std::optional<fs::perms> permissions) {
  AtomicFile file(path, Draft::hidden, permissions);
  file.write(bytes);
  return file.publish(if_present);
}

}  // namespace fxfarm::host
