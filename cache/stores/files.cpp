#include "cache/stores/files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

namespace fxfarm::cache {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(int code = errno) { throw std::system_error(code, std::generic_category()); }

struct Descriptor {
  int number;
  ~Descriptor() {
    if (number >= 0) ::close(number);
  }
};

}  // namespace

std::optional<std::string> read_file(const fs::path& path) {
  const Descriptor file{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  if (file.number < 0 && (errno == ENOENT || errno == ESTALE)) return std::nullopt;
  struct stat status{};
  if (file.number < 0 || ::fstat(file.number, &status) != 0) fail();
  std::string bytes(static_cast<std::size_t>(status.st_size), '\0');
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count = ::read(file.number, bytes.data() + done, bytes.size() - done);
    if (count < 0 && errno != EINTR) fail();
    if (count == 0) bytes.resize(done);
    if (count > 0) done += static_cast<std::size_t>(count);
  }
  return bytes;
}

FileLock::FileLock(const fs::path& path)
    : descriptor_(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR)) {
  if (descriptor_ < 0) fail();
  while (::flock(descriptor_, LOCK_EX) != 0) {
    if (const int code = errno; code != EINTR) {
      ::close(descriptor_);
      fail(code);
    }
  }
}

/// Unlocks first, since a child that was forked meanwhile shares the descriptor.
FileLock::~FileLock() {
  ::flock(descriptor_, LOCK_UN);
  ::close(descriptor_);
}

}  // namespace fxfarm::cache
