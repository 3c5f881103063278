#include "cli/limit_flags.hpp"

namespace fxfarm::cli {
namespace {

/// Keeps sizes in bytes and times in nanoseconds far from overflow.
constexpr std::int64_t max_limit = 1'000'000'000;

}  // namespace

void add_limits(Command& command, actors::Limits& limits) {
  std::vector<Argument> arguments{
      {"--max-message-mib", &limits.message_mib, "The largest message from a client", "FXFARM_MAX_MESSAGE_MIB"},
      {"--max-nodes", &limits.nodes, "Nodes in one graph", "FXFARM_MAX_NODES"},
      {"--max-nesting", &limits.nesting, "Levels of nested regions", "FXFARM_MAX_NESTING"},
      {"--max-constant-mib", &limits.constant_mib, "All constants of one graph", "FXFARM_MAX_CONSTANT_MIB"},
      {"--max-compile-seconds", &limits.compile_seconds, "One job, waiting included", "FXFARM_MAX_COMPILE_SECONDS"},
      {"--max-inductor-seconds", &limits.inductor_seconds, "How long clients wait for another's Inductor",
       "FXFARM_MAX_INDUCTOR_SECONDS"},
      {"--max-task-seconds", &limits.task_seconds, "One task, before it counts as stuck", "FXFARM_MAX_TASK_SECONDS"},
      {"--max-jobs", &limits.jobs, "Open jobs; more are told to come again", "FXFARM_MAX_JOBS"},
      {"--max-client-jobs", &limits.jobs_a_client, "The same for one client", "FXFARM_MAX_CLIENT_JOBS"},
      {"--worker-wait-seconds", &limits.worker_wait_seconds, "How long a task waits while no worker could run it",
       "FXFARM_WORKER_WAIT_SECONDS"},
      {"--drain-seconds", &limits.drain_seconds, "How long open jobs get after SIGTERM", "FXFARM_DRAIN_SECONDS"},
  };
  for (Argument& each : arguments) command.arguments.push_back(std::move(each).checked_by(between(1, max_limit)));
}

}  // namespace fxfarm::cli
