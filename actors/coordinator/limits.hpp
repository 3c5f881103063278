// What a coordinator refuses, and how long it waits. docs/operations.md lists the same.
#pragma once

#include <cstdint>

#include "ir/program.hpp"

namespace fxfarm::actors {

struct Limits {
  std::int64_t message_mib = 256;
  /// In one program, regions included.
  std::int64_t nodes = 250'000;
  /// Of regions.
  std::int64_t nesting = 32;
  /// All the constants of one program. Weights are not among them.
  std::int64_t constant_mib = 128;
  std::int64_t compile_seconds = 900;
  /// How long clients wait for another's Inductor, whose largest compiles take an hour.
  std::int64_t inductor_seconds = 7200;
  std::int64_t task_seconds = 120;
  /// Past these, a request is told to come again. They bound the task queues too, as a job has few tasks open.
  std::int64_t jobs = 4096;
  std::int64_t jobs_a_client = 32;
  /// How long a task waits while no connected worker could run it.
  std::int64_t worker_wait_seconds = 10;
  /// Under the 30 s that Kubernetes allows after SIGTERM.
  std::int64_t drain_seconds = 25;

  std::int64_t message_bytes() const { return message_mib << 20; }
  /// A job may wait for one holder in vain, and then compile.
  std::int64_t seconds_with_inductor() const { return compile_seconds + 2 * inductor_seconds; }
};

/// For a program from outside: throws a `limit` error, or what `ir::verify` throws.
void admit(const ir::Program& program, const Limits& limits);

}  // namespace fxfarm::actors
