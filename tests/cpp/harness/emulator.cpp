#include "harness/emulator.hpp"

#include <elf.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <stdexcept>

#include "harness/memory.hpp"
#include "ir/loops/kernel_abi.hpp"

namespace fxfarm::testing {
namespace {

// These three are shared with aarch64_driver.s.
constexpr std::uint64_t image_address = 0x40000000;
constexpr std::uint64_t scratch_area_bytes = 1 << 26;
struct Header {
  std::uint64_t function;
  std::uint64_t buffers;
  std::uint64_t scalars;
  std::uint64_t scratch;
  std::int64_t result;
};

/// The largest page of aarch64. Data must not share one with code, or qemu translates it again after each store.
constexpr std::size_t page = 1 << 16;
const std::string fence(256, '\x5a');

template <class T>
T read(std::string_view bytes, std::size_t offset) {
  T value;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value, offset);
  return value;
}

template <class T>
std::string_view bytes_of(const T* items, std::size_t count) {
  return {reinterpret_cast<const char*>(items), count * sizeof(T)};
}

/// The library as it lies in memory. Its code is independent of position, and needs no relocation.
std::string segments_of(const std::string& elf) {
  const auto header = read<Elf64_Ehdr>(elf, 0);
  std::string loaded;
  for (int k = 0; k < header.e_phnum; ++k) {
    const auto segment = read<Elf64_Phdr>(elf, header.e_phoff + k * sizeof(Elf64_Phdr));
    if (segment.p_type != PT_LOAD) continue;
    loaded.resize(segment.p_vaddr);
    loaded.append(elf, segment.p_offset, segment.p_filesz);
  }
  return loaded;
}

std::uint64_t address_of(const std::string& elf, const std::string& name) {
  const auto header = read<Elf64_Ehdr>(elf, 0);
  const auto section = [&](std::size_t k) { return read<Elf64_Shdr>(elf, header.e_shoff + k * sizeof(Elf64_Shdr)); };
  for (int k = 0; k < header.e_shnum; ++k) {
    const Elf64_Shdr table = section(k);
    for (std::size_t at = 0; table.sh_type == SHT_DYNSYM && at < table.sh_size; at += sizeof(Elf64_Sym)) {
      const auto symbol = read<Elf64_Sym>(elf, table.sh_offset + at);
      if (name == elf.c_str() + section(table.sh_link).sh_offset + symbol.st_name) return symbol.st_value;
    }
  }
  throw std::runtime_error("the library does not export " + name);
}

void run_driver(const MemoryFile& image) {
  std::string emulator = "qemu-aarch64";
  std::string driver = std::filesystem::read_symlink("/proc/self/exe").parent_path() / AARCH64_DRIVER;
  const std::array<char*, 3> arguments{emulator.data(), driver.data(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, image.descriptor(), STDIN_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, emulator.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::runtime_error("cannot start qemu-aarch64; install qemu-user");
  int status = 0;
  if (waitpid(child, &status, 0) != child || status != 0) throw std::runtime_error("the kernel crashed under qemu");
}

}  // namespace

int emulate(const ir::Bytes& library, const std::string& symbol, std::vector<Array>& buffers,
            const std::vector<std::int64_t>& scalars) {
  std::string contents(sizeof(Header), '\0');
  const auto place = [&](std::string_view bytes, std::size_t alignment) {
    contents.resize((contents.size() + alignment - 1) / alignment * alignment);
    const std::uint64_t address = image_address + contents.size();
    contents.append(bytes);
    return address;
  };
  Header header{.function = place(segments_of(library.data), page) + address_of(library.data, symbol)};
  header.scalars = place(bytes_of(scalars.data(), scalars.size()), page);
  std::vector<std::uint64_t> addresses;
  for (const Array& buffer : buffers) addresses.push_back(place(fence + buffer.bytes + fence, 8) + fence.size());
  header.buffers = place(bytes_of(addresses.data(), addresses.size()), 8);
  header.scratch = place("", page);

  const MemoryFile image(contents.size() + ir::scratch_areas * scratch_area_bytes);
  image.write(0, contents);
  image.write(0, bytes_of(&header, 1));
  run_driver(image);
  for (std::size_t k = 0; k < buffers.size(); ++k) {
    const std::size_t size = buffers[k].bytes.size();
    const std::string fenced = image.read(addresses[k] - image_address - fence.size(), size + 2 * fence.size());
    if (!fenced.starts_with(fence) || !fenced.ends_with(fence)) throw std::runtime_error("a write outside a buffer");
    buffers[k].bytes = fenced.substr(fence.size(), size);
  }
  return static_cast<int>(read<Header>(image.read(0, sizeof header), 0).result);
}

}  // namespace fxfarm::testing
