// Tells whether a plug-in could depend on more than its own file.
#pragma once

#include <optional>
#include <string>

namespace fxfarm::passes {

/// A function that the library imports with which it can read the environment, a file, a process or a socket.
/// `library` is a handle from `dlopen`.
std::optional<std::string> imported_reader(void* library);

}  // namespace fxfarm::passes
