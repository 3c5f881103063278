// What has been asked of the devices, for tests to read. tests/support/gpu/library.py has the same layouts.
#pragma once

#include <cstdint>
#include <deque>
#include <string>

#include "cuda/handles.hpp"
#include "ptx/emulator.hpp"

namespace fxfarm::testing::cuda {

struct LaunchRecord {
  const char* entry = nullptr;
  Handle stream = 0;
  int device = 0;
  ptx::Dim3 grid, block;
  /// It went into a graph, and did not run.
  bool captured = false;
};

struct Counts {
  std::int64_t graph_launches = 0, copies_to_device = 0, copies_to_host = 0, synchronizations = 0, module_loads = 0;
  std::int64_t stream_waits = 0;
};

struct Activity {
  std::deque<LaunchRecord> launches;
  /// Owns each record's `entry`, which outlives its module.
  std::deque<std::string> entries;
  Counts counts;
};

inline Activity& activity() { return lasting<Activity>(); }

}  // namespace fxfarm::testing::cuda
