// Loads plug-ins: shared libraries that add passes.
#pragma once

#include <string>

#include "passes/registry.hpp"

namespace fxfarm::passes {

/// Loads the library for the life of the process and registers its passes, with `file_hash` appended to each UUID.
/// A file that is no plug-in, or was built against other headers, is a `usage` error.
void load_plugin(const std::string& path, const std::string& file_hash, Registry& registry);

}  // namespace fxfarm::passes
