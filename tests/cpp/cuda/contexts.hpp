// Each device's primary context, which is the only kind here, and the error that a kernel leaves in it.
#pragma once

#include <string>

#include "cuda/handles.hpp"

namespace fxfarm::testing::cuda {

constexpr int device_count = 2;

struct Context {
  int device = 0;
  Handle handle = new_handle();
  bool active = false;

  Status fault = Status::success;
  std::string fault_text;
  /// A GPU runs behind the host, so only a call that waits learns of a fault. After that, all work is refused.
  bool fault_reported = false;

  void fail(Status status, const std::string& text);
  void report_fault();
  void require_usable() const { require(!fault_reported, fault); }
};

/// This thread's, or null.
inline thread_local Context* current_context = nullptr;

Context& primary_context(int device);
Context& context_of(Handle handle);

/// The driver's rule: the thread must have one.
Context& driver_context();
/// The runtime's rule: a thread that has none is given the first device's.
Context& runtime_context();
void make_current(Context& context);

}  // namespace fxfarm::testing::cuda
