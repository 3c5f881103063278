#include "host/identity.hpp"

#include <elf.h>
#include <fmt/format.h>

#include <array>
#include <cstring>
#include <fstream>

#include "host/hash.hpp"
#include "host/user_files.hpp"
#include "ir/error.hpp"

namespace fxfarm::host {
namespace {

namespace fs = std::filesystem;

template <class T>
T read_at(std::ifstream& in, std::uint64_t offset) {
  T value{};
  in.seekg(static_cast<std::streamoff>(offset)).read(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

std::string build_in_notes(std::ifstream& in, const Elf64_Phdr& segment) {
  const std::uint64_t step = std::max<std::uint64_t>(segment.p_align, sizeof(Elf64_Word));
  const auto aligned = [&](std::uint64_t offset) { return (offset + step - 1) / step * step; };
  for (std::uint64_t at = segment.p_offset; in && at < segment.p_offset + segment.p_filesz;) {
    const auto note = read_at<Elf64_Nhdr>(in, at);
    const std::uint64_t contents = aligned(at + sizeof note + note.n_namesz);
    if (note.n_type == NT_GNU_BUILD_ID) {
      const auto id = read_at<std::array<char, 32>>(in, contents);
      return to_hex({id.data(), std::min<std::size_t>(note.n_descsz, id.size())});
    }
    at = aligned(contents + note.n_descsz);
  }
  return {};
}

}  // namespace

std::string build_of(const fs::path& program) {
  std::ifstream in(program, std::ios::binary);
  if (!in)
    throw ir::Error(ir::ErrorKind::unavailable,
                    fmt::format("cannot read {}: {}", program.string(), std::strerror(errno)));
  const auto header = read_at<Elf64_Ehdr>(in, 0);
  for (std::uint64_t i = 0; in && i < header.e_phnum; ++i) {
    const auto segment = read_at<Elf64_Phdr>(in, header.e_phoff + i * header.e_phentsize);
    if (segment.p_type != PT_NOTE) continue;
    if (std::string build = build_in_notes(in, segment); !build.empty()) return build;
  }
  throw ir::Error(ir::ErrorKind::unavailable, fmt::format("{} is not a program with a build id", program.string()));
}

std::string hash_of_file(const fs::path& path) { return digest(contents_of(path)); }

}  // namespace fxfarm::host
