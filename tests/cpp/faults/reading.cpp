// Passes of a plug-in that reads its worker's environment.
#include <cstdlib>

#include "passes/plugin_entry.hpp"

namespace {

bool leave_alone(fxfarm::ir::Graph& /*graph*/, const fxfarm::passes::PassContext& /*context*/) { return false; }

}  // namespace

FXFARM_PLUGIN(passes) {
  const char* mode = std::getenv("MODE");  // NOLINT(concurrency-mt-unsafe)
  passes.push_back({.name = "hides_mode", .uuid = "1", .run = leave_alone});
  passes.push_back(
      {.name = "shows_mode", .uuid = mode != nullptr ? mode : "", .run = leave_alone, .uuid_covers_reads = true});
}
