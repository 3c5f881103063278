#include "passes/pipeline/plugin.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include "ir/error.hpp"
#include "passes/headers_digest.hpp"
#include "passes/pipeline/plugin_imports.hpp"

namespace fxfarm::passes {

void load_plugin(const std::string& path, const std::string& file_hash, Registry& registry) {
  const auto refusal = [&](std::string_view why) {
    return ir::Error(ir::ErrorKind::usage, fmt::format("cannot load the plug-in {}: {}", path, why));
  };
  // Without a slash, dlopen would search the system's directories. Binding is lazy so that a plug-in of another
  // version gets the message below rather than one about a missing symbol.
  const std::string file = path.find('/') == std::string::npos ? "./" + path : path;
  void* library = dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (!library) throw refusal(dlerror());
  const auto headers = reinterpret_cast<const char* (*)()>(dlsym(library, "fxfarm_plugin_headers"));
  const auto entry = reinterpret_cast<void (*)(std::vector<Pass>&)>(dlsym(library, "fxfarm_plugin"));
  if (!headers || !entry) throw refusal("it does not use FXFARM_PLUGIN");
  if (std::string_view(headers()) != FXFARM_HEADERS_DIGEST) {
    throw refusal("it was built against the headers of another fxfarm; build it again");
  }

  try {
    Registry extended = registry;
    std::vector<Pass> passes;
    entry(passes);
    for (Pass& pass : passes) {
      pass.uuid += "+" + file_hash;
      pass.built_in = false;
      pass.reader = pass.uuid_covers_reads ? std::nullopt : imported_reader(library);
      extended.add(std::move(pass));
    }
    registry = std::move(extended);
  } catch (const std::exception& error) {
    throw refusal(error.what());
  }
}

}  // namespace fxfarm::passes
