#include "host/identity.hpp"

#include <fmt/format.h>
#include <gelf.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstring>
#include <memory>

#include "host/hash.hpp"
#include "host/user_files.hpp"
#include "ir/error.hpp"

namespace fxfarm::host {

std::string build_of(const std::filesystem::path& program) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(program.c_str(), "re"), std::fclose);
  if (!file) {
    throw ir::Error(ir::ErrorKind::unavailable,
                    fmt::format("cannot read {}: {}", program.string(), std::strerror(errno)));
  }
  elf_version(EV_CURRENT);
  const std::unique_ptr<Elf, int (*)(Elf*)> elf(elf_begin(fileno(file.get()), ELF_C_READ, nullptr), elf_end);
  GElf_Phdr segment{};
  for (int i = 0; gelf_getphdr(elf.get(), i, &segment) != nullptr; ++i) {
    if (segment.p_type != PT_NOTE) continue;
    Elf_Data* notes = elf_getdata_rawchunk(elf.get(), static_cast<std::int64_t>(segment.p_offset), segment.p_filesz,
                                           segment.p_align == sizeof(Elf64_Xword) ? ELF_T_NHDR8 : ELF_T_NHDR);
    GElf_Nhdr note{};
    for (std::size_t next = 0, name = 0, id = 0; (next = gelf_getnote(notes, next, &note, &name, &id)) != 0;) {
      if (note.n_type == NT_GNU_BUILD_ID) return to_hex({static_cast<const char*>(notes->d_buf) + id, note.n_descsz});
    }
  }
  throw ir::Error(ir::ErrorKind::unavailable, fmt::format("{} is not a program with a build id", program.string()));
}

std::string hash_of_file(const std::filesystem::path& path) { return digest(contents_of(path)); }

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace fxfarm::host
