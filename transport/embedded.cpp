#include "transport/embedded.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <pwd.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "host/hash.hpp"
#include "host/identity.hpp"
#include "host/limits.hpp"
#include "host/private_files.hpp"
#include "host/user_files.hpp"
#include "ir/error.hpp"

namespace fxfarm::transport {
namespace {

namespace fs = std::filesystem;

/// Of a digest, in a socket's name.
constexpr std::size_t name_digits = 16;

[[noreturn]] void unavailable(const std::string& cause) { throw ir::Error(ir::ErrorKind::unavailable, cause); }

/// A running farm holds its home open, so a home that was deleted and made again has another inode.
std::string prefix_of(const fs::path& home) {
  struct stat info{};
  std::error_code error;
  const fs::path name = stat(home.c_str(), &info) == 0 ? fs::canonical(home, error) : home.lexically_normal();
  return host::digest(fmt::format("{} {}", info.st_ino, name.string())).substr(0, name_digits);
}

/// The limits that a farm would inherit from this process, and could not lift. A client with others gets another farm.
std::string inherited_limits() {
  /// Limits differ harmlessly between a user's sessions, so all count alike that are more than a farm needs.
  constexpr rlim_t ample_count = 4096;
  constexpr rlim_t ample_stack = 8 << 20;
  std::string text = std::to_string(host::HostLimits().memory_bytes());
  for (const auto& [resource, ample] : {std::pair(RLIMIT_AS, RLIM_INFINITY), std::pair(RLIMIT_DATA, RLIM_INFINITY),
                                        std::pair(RLIMIT_CPU, RLIM_INFINITY), std::pair(RLIMIT_FSIZE, RLIM_INFINITY),
                                        std::pair(RLIMIT_NOFILE, ample_count), std::pair(RLIMIT_NPROC, ample_count),
                                        std::pair(RLIMIT_STACK, ample_stack)}) {
    rlimit limit{};
    getrlimit(resource, &limit);
    text += fmt::format(" {}", std::min(limit.rlim_max, ample));
  }
  return text;
}

/// Runs a command in a session of its own, out of reach of the terminal's Ctrl-C. Gives what it wrote to stderr.
std::string complaints_of(std::vector<std::string> command) {
  std::array<int, 2> pipe_ends{};
  if (pipe2(pipe_ends.data(), O_CLOEXEC) != 0) return std::strerror(errno);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, pipe_ends[1], STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);

  std::vector<char*> argv;
  for (std::string& word : command) argv.push_back(word.data());
  argv.push_back(nullptr);
  pid_t child = 0;
  const int error = posix_spawn(&child, argv[0], &actions, &attributes, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  close(pipe_ends[1]);
  while (error == 0 && waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }

  // Waiting for the pipe's end could hang: a fork in another thread may hold a copy of it.
  std::array<char, 4096> text{};
  fcntl(pipe_ends[0], F_SETFL, O_NONBLOCK);
  const ssize_t size = read(pipe_ends[0], text.data(), text.size());
  close(pipe_ends[0]);
  if (error != 0) return std::strerror(error);
  return size > 0 ? std::string(text.data(), static_cast<std::size_t>(size) - 1) : "it exited without a word";
}

}  // namespace

fs::path default_home() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return fs::path(value != nullptr ? value : "");
  };
  if (const fs::path home = variable("FXFARM_HOME"); !home.empty()) return fs::absolute(host::with_home_expanded(home));
  if (const fs::path cache = variable("XDG_CACHE_HOME"); cache.is_absolute()) return cache / "fxfarm";
  if (const fs::path home = variable("HOME"); !home.empty()) return home / ".cache/fxfarm";
  const passwd* user = getpwuid(geteuid());
  return user != nullptr ? fs::path(user->pw_dir) / ".cache/fxfarm" : socket_directory() / "home";
}

// Not XDG_RUNTIME_DIR or TMPDIR: those differ between a user's shells and batch jobs, which should share a farm.
fs::path socket_directory() {
  const char* chosen = std::getenv("FXFARM_SOCKET_DIR");
  const fs::path parent =
      chosen != nullptr && *chosen != '\0' ? fs::absolute(host::with_home_expanded(chosen)) : "/tmp";
  const fs::path directory = parent / fmt::format("fxfarm-{}", geteuid());
  struct stat info{};
  if ((mkdir(directory.c_str(), S_IRWXU) != 0 && errno != EEXIST) || lstat(directory.c_str(), &info) != 0) {
    unavailable(fmt::format("cannot make {}: {}; set FXFARM_SOCKET_DIR", directory.string(), std::strerror(errno)));
  }
  if (!S_ISDIR(info.st_mode) || info.st_uid != geteuid() || (info.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    unavailable(fmt::format("{} is not a directory that only you can enter", directory.string()));
  }
  return directory;
}

fs::path socket_of(const EmbeddedFarm& farm) {
  host::prepare_home(farm.home);  // A farm without a home still compiles, and says that its store fails.
  std::string code = host::build_of(farm.program) + inherited_limits();
  for (const fs::path& plugin : farm.plugins) code += host::hash_of_file(plugin);
  fs::path socket =
      socket_directory() / fmt::format("{}-{}.sock", prefix_of(farm.home), host::digest(code).substr(0, name_digits));
  if (socket.native().size() >= sizeof(sockaddr_un::sun_path)) {
    unavailable(fmt::format("{} is too long for a socket; set FXFARM_SOCKET_DIR to a shorter path", socket.string()));
  }
  return socket;
}

std::vector<fs::path> live_sockets(const fs::path& home) {
  const std::string prefix = prefix_of(home) + "-";
  std::vector<fs::path> sockets;
  for (const auto& entry : fs::directory_iterator(socket_directory())) {
    const fs::path& file = entry.path();
    if (file.filename().string().starts_with(prefix) && file.extension() == ".sock" && is_listening(file)) {
      sockets.push_back(file);
    }
  }
  return sockets;
}

bool is_listening(const fs::path& socket) {
  sockaddr_un address{.sun_family = AF_UNIX};
  socket.string().copy(address.sun_path, sizeof address.sun_path - 1);
  const int probe = ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  const bool accepted = connect(probe, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 || errno == EAGAIN;
  close(probe);
  return accepted;
}

fs::path lock_of(const fs::path& socket) { return socket.string() + ".lock"; }

bool is_running(const fs::path& socket) {
  const int lock = open(lock_of(socket).c_str(), O_RDONLY | O_CLOEXEC);
  if (lock < 0) return false;
  const bool held = flock(lock, LOCK_SH | LOCK_NB) != 0;
  close(lock);
  return held;
}

void start(const EmbeddedFarm& farm, const fs::path& socket) {
  if (is_listening(socket)) return;
  std::vector<std::string> command{farm.program, "embedded", "--home", farm.home, "--socket", socket};
  for (const fs::path& plugin : farm.plugins) command.insert(command.end(), {"--plugin", fs::absolute(plugin)});
  const std::string complaints = complaints_of(std::move(command));
  if (!is_listening(socket)) unavailable("it did not start: " + complaints);
}

}  // namespace fxfarm::transport
