// Links objects with lld, in this process and without touching a file system.
#include <elf.h>
#include <fcntl.h>
#include <lld/Common/Driver.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>

#include "ir/error.hpp"
#include "kernels/cpu/backend.hpp"
#include "kernels/cpu/built_routines.hpp"

LLD_HAS_DRIVER(elf)

namespace fxfarm::kernels::cpu {
namespace {

/// Each object holds a descriptor open. Larger sets are merged in groups, to stay far below the usual limit of 1024.
constexpr std::size_t most_open_objects = 256;

void check_system_call(bool succeeded) {
  if (succeeded) return;
  throw ir::Error(ir::ErrorKind::unavailable, "cannot link kernels: " + std::generic_category().message(errno));
}

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) { check_system_call(number >= 0); }
  ~Descriptor() { ::close(number_); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  std::string path() const { return "/proc/self/fd/" + std::to_string(number_); }

  void write_all(std::string_view data) const {
    while (!data.empty()) {
      const ssize_t written = ::write(number_, data.data(), data.size());
      check_system_call(written >= 0 || errno == EINTR);
      if (written > 0) data.remove_prefix(written);
    }
  }

  std::string read_to_end() const {
    std::string data;
    std::array<char, 1 << 16> block;
    while (true) {
      const ssize_t count = ::read(number_, block.data(), block.size());
      if (count > 0) data.append(block.data(), count);
      if (count == 0 || (count < 0 && errno != EINTR)) return data;
    }
  }

 private:
  int number_;
};

/// lld ends the process when it meets a truncated object.
void check_object(const ir::Bytes& object, ir::Target target) {
  Elf64_Ehdr header{};
  const std::size_t size = object.data.size();
  std::memcpy(&header, object.data.data(), std::min(size, sizeof header));
  const bool whole = std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_type == ET_REL &&
                     header.e_shnum > 0 && header.e_shoff <= size &&
                     header.e_shnum * sizeof(Elf64_Shdr) <= size - header.e_shoff;
  if (!whole) throw ir::Error(ir::ErrorKind::invalid, "a kernel's object code is truncated or is not ELF");
  if (header.e_machine != ir::info(target).elf_machine) {
    throw ir::Error(ir::ErrorKind::invalid,
                    "a kernel's object code is not for the target " + std::string(ir::name_of(target)));
  }
}

/// Returns lld's complaints, or nothing if it succeeded.
std::optional<std::string> run_lld(const std::vector<std::string>& arguments) {
  std::vector<const char*> pointers;
  for (const std::string& argument : arguments) pointers.push_back(argument.c_str());
  std::string messages;
  llvm::raw_string_ostream log(messages);
  if (lld::lldMain(pointers, log, log, {{lld::Gnu, &lld::elf::link}}).retCode == 0) return std::nullopt;
  return messages;
}

ir::Bytes combine(std::span<const ir::Bytes> objects, std::vector<std::string> arguments) {
  static std::mutex lld_is_global;
  const std::scoped_lock lock(lld_is_global);
  arguments.insert(arguments.begin(), {"ld.lld", "--threads=1"});
  std::deque<Descriptor> inputs;
  for (const ir::Bytes& object : objects) {
    inputs.emplace_back(memfd_create("kernel", MFD_CLOEXEC)).write_all(object.data);
    arguments.push_back(inputs.back().path());
  }

  // lld replaces a regular file by renaming, which a memory file does not allow. Into a pipe it just writes.
  std::array<int, 2> ends{};
  check_system_call(pipe2(ends.data(), O_CLOEXEC) == 0);
  const Descriptor read_end(ends[0]);
  ir::Bytes output;
  std::optional<std::string> complaints;
  {
    std::jthread reader;
    const Descriptor write_end(ends[1]);
    reader = std::jthread([&] { output.data = read_end.read_to_end(); });
    arguments.insert(arguments.end(), {"-o", write_end.path()});
    complaints = run_lld(arguments);
  }
  if (complaints) throw ir::Error(ir::ErrorKind::internal, "cannot link kernels: " + *complaints);
  return output;
}

ir::Bytes link_in_groups(std::span<const ir::Bytes> objects) {
  if (objects.size() <= most_open_objects) return combine(objects, {"-shared", "-z", "defs", "--hash-style=both"});
  std::vector<ir::Bytes> groups;
  for (std::size_t first = 0; first < objects.size(); first += most_open_objects) {
    groups.push_back(combine(objects.subspan(first, std::min(most_open_objects, objects.size() - first)), {"-r"}));
  }
  return link_in_groups(groups);
}

}  // namespace

ir::Bytes link(std::span<const ir::Bytes> objects, ir::Target target) {
  if (objects.empty()) return {};
  for (const ir::Bytes& object : objects) check_object(object, target);
  std::vector<ir::Bytes> all = products::routines_for(objects, target);
  all.insert(all.end(), objects.begin(), objects.end());
  return link_in_groups(all);
}

}  // namespace fxfarm::kernels::cpu
