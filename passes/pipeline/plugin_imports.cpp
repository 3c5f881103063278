#include "passes/pipeline/plugin_imports.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <string_view>

namespace fxfarm::passes {
namespace {

using namespace std::string_view_literals;

/// Opening and writing are not among them, so a plug-in may keep a log.
constexpr std::array c_readers{
    "getenv"sv, "secure_getenv"sv, "environ"sv,     "read"sv,         "pread"sv,   "mmap"sv,     "fread"sv,
    "fgets"sv,  "fgetc"sv,         "getc"sv,        "fscanf"sv,       "getline"sv, "getdelim"sv, "readdir"sv,
    "popen"sv,  "system"sv,        "posix_spawn"sv, "posix_spawnp"sv, "fork"sv,    "vfork"sv,    "socket"sv};
/// Parts of mangled names.
constexpr std::array cpp_readers{"basic_ifstream"sv, "basic_fstream"sv, "directory_iterator"sv};

/// The C library's headers rename some calls, as to `__isoc99_fscanf`, `__fread_chk` and `pread64`.
std::string_view as_written(std::string_view symbol) {
  for (const std::string_view prefix : {"__isoc99_"sv, "__isoc23_"sv, "__"sv}) {
    if (symbol.starts_with(prefix)) symbol.remove_prefix(prefix.size());
  }
  for (const std::string_view suffix : {"_chk"sv, "_unlocked"sv, "64"sv}) {
    if (symbol.ends_with(suffix)) symbol.remove_suffix(suffix.size());
  }
  return symbol;
}

/// The names of all that the library imports and exports, each ended by a zero.
std::string_view dynamic_strings(void* library) {
  const link_map* map = nullptr;
  dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map));
  const char* start = nullptr;
  std::size_t size = 0;
  for (const ElfW(Dyn)* entry = map->l_ld; entry->d_tag != DT_NULL; ++entry) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader has made it an address
    if (entry->d_tag == DT_STRTAB) start = reinterpret_cast<const char*>(entry->d_un.d_ptr);
    if (entry->d_tag == DT_STRSZ) size = entry->d_un.d_val;
  }
  return {start, size};
}

}  // namespace

std::optional<std::string> imported_reader(void* library) {
  for (std::string_view rest = dynamic_strings(library); !rest.empty();) {
    const std::string_view symbol = rest.substr(0, rest.find('\0'));
    rest.remove_prefix(std::min(symbol.size() + 1, rest.size()));
    if (std::ranges::count(c_readers, as_written(symbol)) > 0) return std::string(as_written(symbol));
    for (const std::string_view reader : cpp_readers) {
      if (symbol.find(reader) != std::string_view::npos) return std::string(reader);
    }
  }
  return std::nullopt;
}

}  // namespace fxfarm::passes
