#include "harness/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace fxfarm::testing {
namespace {

void check(bool succeeded) {
  if (!succeeded) throw std::system_error(errno, std::generic_category());
}

}  // namespace

GuardedBytes::GuardedBytes(std::size_t size, Side guarded) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t usable = (size + page - 1) / page * page;
  mapped_ = usable + 2 * page;
  void* mapping = mmap(nullptr, mapped_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  check(mapping != MAP_FAILED);
  mapping_ = static_cast<char*>(mapping);
  check(mprotect(mapping_ + page, usable, PROT_READ | PROT_WRITE) == 0);
  data_ = mapping_ + page + (guarded == end ? usable - size : 0);
}

GuardedBytes::~GuardedBytes() { munmap(mapping_, mapped_); }

MemoryFile::MemoryFile(std::size_t size) : descriptor_(memfd_create("kernel", MFD_CLOEXEC)) {
  check(descriptor_ >= 0 && ftruncate(descriptor_, static_cast<off_t>(size)) == 0);
}

MemoryFile::~MemoryFile() { close(descriptor_); }

void MemoryFile::write(std::size_t offset, std::string_view bytes) const {
  check(pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset)) == std::ssize(bytes));
}

std::string MemoryFile::read(std::size_t offset, std::size_t size) const {
  std::string bytes(size, '\0');
  check(pread(descriptor_, bytes.data(), size, static_cast<off_t>(offset)) == std::ssize(bytes));
  return bytes;
}

}  // namespace fxfarm::testing
