// Passes that let a test catch a worker in the middle of a task.
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <vector>

#include "passes/plugin_entry.hpp"

namespace {

using fxfarm::ir::Graph;
using fxfarm::passes::PassContext;

/// The option `cache_tag` names a directory. Appends the process id to its "entered", and waits for its "open".
bool gate(Graph& /*graph*/, const PassContext& context) {
  constexpr useconds_t pause = 20'000;
  const std::string& directory = context.options.cache_tag;
  std::ofstream(directory + "/entered", std::ios::app) << getpid() << '\n';
  while (access((directory + "/open").c_str(), F_OK) != 0) usleep(pause);
  return false;
}

/// By a signal that leaves no core file.
bool crash(Graph& /*graph*/, const PassContext& /*context*/) { return raise(SIGKILL) == 0; }

/// Takes as many MiB as the option `cache_tag` says, at about the pace of a real pass.
bool hoard(Graph& /*graph*/, const PassContext& context) {
  constexpr useconds_t pause = 1000;
  std::vector<std::string> blocks;
  for (int left = std::stoi(context.options.cache_tag); left > 0; --left) {
    blocks.emplace_back(1 << 20, 'x');
    usleep(pause);
  }
  return false;
}

/// More than any address space.
bool overreach(Graph& /*graph*/, const PassContext& context) {
  return std::string(std::size_t{1} << 55, 'x') == context.options.cache_tag;
}

}  // namespace

FXFARM_PLUGIN(passes) {
  passes.push_back({.name = "gate", .uuid = "1", .run = gate});
  passes.push_back({.name = "crash", .uuid = "1", .run = crash});
  passes.push_back({.name = "hoard", .uuid = "1", .run = hoard});
  passes.push_back({.name = "overreach", .uuid = "1", .run = overreach});
}
