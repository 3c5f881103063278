#include "kernels/cpu/backend.hpp"

#include <elf.h>
#include <fmt/format.h>
#include <llvm-c/Disassembler.h>

#include <array>
#include <map>
#include <memory>

#include "ir/error.hpp"
#include "kernels/codegen/machine.hpp"

namespace fxfarm::kernels::cpu {
namespace {

/// A view of an ELF file in which every read is checked.
class Elf {
 public:
  explicit Elf(std::string_view bytes) : bytes_(bytes), header_(read<Elf64_Ehdr>(0)) {}

  struct Function {
    std::string_view name;
    std::string_view code;
  };

  /// By address.
  std::map<std::uint64_t, Function> functions() const {
    std::map<std::uint64_t, Function> found;
    for (int k = 0; k < header_.e_shnum; ++k) {
      const Elf64_Shdr table = section(k);
      for (std::uint64_t at = 0; table.sh_type == SHT_SYMTAB && at < table.sh_size; at += sizeof(Elf64_Sym)) {
        const auto symbol = read<Elf64_Sym>(table.sh_offset + at);
        if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC) continue;
        const Elf64_Shdr text = section(symbol.st_shndx);
        found[symbol.st_value] = {text_at(section(table.sh_link).sh_offset + symbol.st_name),
                                  slice(symbol.st_value - text.sh_addr + text.sh_offset, symbol.st_size)};
      }
    }
    return found;
  }

 private:
  std::string_view slice(std::uint64_t offset, std::uint64_t size) const {
    if (!bytes_.starts_with(ELFMAG) || offset > bytes_.size() || size > bytes_.size() - offset) {
      throw ir::Error(ir::ErrorKind::invalid, "the kernel library is truncated or is not ELF");
    }
    return bytes_.substr(offset, size);
  }

  template <class T>
  T read(std::uint64_t offset) const {
    T value;
    slice(offset, sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  std::string_view text_at(std::uint64_t offset) const { return slice(offset, bytes_.find('\0', offset) - offset); }
  Elf64_Shdr section(std::uint64_t k) const { return read<Elf64_Shdr>(header_.e_shoff + k * sizeof(Elf64_Shdr)); }

  std::string_view bytes_;
  Elf64_Ehdr header_;
};

std::string instructions_of(LLVMDisasmContextRef decoder, std::string code, std::uint64_t address) {
  std::string listing;
  for (std::size_t at = 0; at < code.size();) {
    std::array<char, 256> text{};
    const std::size_t size = LLVMDisasmInstruction(decoder, reinterpret_cast<std::uint8_t*>(code.data()) + at,
                                                   code.size() - at, address + at, text.data(), text.size());
    listing += fmt::format("{:6x}{}\n", address + at, size == 0 ? "\t(unknown)" : text.data());
    at += std::max<std::size_t>(size, 1);
  }
  return listing;
}

}  // namespace

std::string disassemble(const ir::Bytes& library, const std::string& symbol, ir::Target target) {
  const std::unique_ptr<void, void (*)(LLVMDisasmContextRef)> decoder(
      LLVMCreateDisasm(codegen::prepared_triple(target), nullptr, 0, nullptr, nullptr), LLVMDisasmDispose);
  std::string listing;
  for (const auto& [address, function] : Elf(library.data).functions()) {
    if (function.name != symbol && !function.name.starts_with(symbol + ".")) continue;
    listing +=
        fmt::format("{}:\n{}", function.name, instructions_of(decoder.get(), std::string(function.code), address));
  }
  if (listing.empty()) throw ir::Error(ir::ErrorKind::invalid, "the library has no kernel named " + symbol);
  return listing;
}

}  // namespace fxfarm::kernels::cpu
