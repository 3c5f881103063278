#include "cuda/contexts.hpp"

#include <array>
#include <cstdio>

namespace fxfarm::testing::cuda {

void Context::fail(Status status, const std::string& text) {
  std::fprintf(stderr, "stand-in GPU %d: %s\n", device, text.c_str());
  if (fault != Status::success) return;
  fault = status;
  fault_text = text;
}

void Context::report_fault() {
  fault_reported = fault != Status::success;
  require_usable();
}

Context& primary_context(int device) {
  require(device >= 0 && device < device_count, Status::invalid_device);
  Context& context = lasting<std::array<Context, device_count>>()[device];
  context.device = device;
  return context;
}

Context& context_of(Handle handle) {
  for (int device = 0; device < device_count; ++device) {
    if (Context& context = primary_context(device); context.handle == handle) return context;
  }
  throw Refusal{Status::invalid_context};
}

Context& driver_context() {
  require(current_context != nullptr, Status::invalid_context);
  return *current_context;
}

Context& runtime_context() {
  if (current_context == nullptr) make_current(primary_context(0));
  return *current_context;
}

void make_current(Context& context) {
  context.active = true;
  current_context = &context;
}

}  // namespace fxfarm::testing::cuda
