// Where the embedded farm listens, and how a client starts it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace fxfarm::transport {

struct EmbeddedFarm {
  /// The `fxfarm` program.
  std::filesystem::path program;
  std::filesystem::path home;
  std::vector<std::filesystem::path> plugins;
};

/// FXFARM_HOME, or else "fxfarm" in the XDG cache directory.
std::filesystem::path default_home();

/// Short, local to the host, and closed to other users.
std::filesystem::path socket_directory();
/// In that directory. It differs with the home, the build, the contents of the plug-ins and this process's hard
/// limits. Makes the home if there is none.
std::filesystem::path socket_of(const EmbeddedFarm& farm);
/// The sockets of all embedded farms that run for this home.
std::vector<std::filesystem::path> live_sockets(const std::filesystem::path& home);
bool is_listening(const std::filesystem::path& socket);
/// The file that a farm holds locked from before it listens until its workers have gone.
std::filesystem::path lock_of(const std::filesystem::path& socket);
bool is_running(const std::filesystem::path& socket);

/// Returns once the farm listens on `socket`. If it cannot start, throws what it said.
void start(const EmbeddedFarm& farm, const std::filesystem::path& socket);

}  // namespace fxfarm::transport
