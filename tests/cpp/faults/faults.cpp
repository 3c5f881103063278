// Passes that let a test catch a worker in the middle of a task.
#include <unistd.h>

#include <csignal>
#include <fstream>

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

}  // namespace

FXFARM_PLUGIN(passes) {
  passes.push_back({.name = "gate", .uuid = "1", .run = gate});
  passes.push_back({.name = "crash", .uuid = "1", .run = crash});
}
