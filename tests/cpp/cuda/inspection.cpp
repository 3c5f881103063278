// The calls that only the stand-in has. tests/support/gpu/library.py makes them.
#include <string>

#include "cuda/activity.hpp"
#include "cuda/contexts.hpp"
#include "cuda/memory.hpp"

using namespace fxfarm::testing::cuda;

extern "C" {

std::ptrdiff_t stand_in_mirror_offset() {
  const std::scoped_lock lock(state_lock());
  return mirror_offset();
}

/// Fails past the last launch.
Status stand_in_launch(std::size_t index, LaunchRecord* launch) {
  return locked_call([&] {
    require(index < activity().launches.size(), Status::not_found);
    give(launch, activity().launches[index]);
  });
}

Status stand_in_counts(Counts* counts) {
  return locked_call([&] { give(counts, activity().counts); });
}

Status stand_in_clear_activity() {
  return locked_call([] { activity() = {}; });
}

/// Leaves the error of a failed assertion, for one of ATen's ops that has failed within a graph.
Status stand_in_fail(int device, const char* text) {
  return locked_call([&] { primary_context(device).fail(Status::assertion, text); });
}

/// Makes the devices usable again. Gives the text of their faults, which lasts until this thread's next such call.
const char* stand_in_take_fault() {
  thread_local std::string text;
  text.clear();
  const std::scoped_lock lock(state_lock());
  for (int device = 0; device < device_count; ++device) {
    Context& context = primary_context(device);
    if (context.fault != Status::success) text += (text.empty() ? "" : "\n") + context.fault_text;
    context.fault = Status::success;
    context.fault_reported = false;
  }
  last_runtime_error = Status::success;
  return text.c_str();
}
}
