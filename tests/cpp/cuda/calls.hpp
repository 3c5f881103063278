// What every call of either API has in common: one lock, and a status as its result.
#pragma once

#include <mutex>

namespace fxfarm::testing::cuda {

/// `CUresult` and `cudaError_t`, which give these the same numbers.
enum class Status : int {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  not_initialized = 3,
  invalid_device = 101,
  invalid_context = 201,
  invalid_ptx = 218,
  unsupported_ptx_version = 222,
  invalid_handle = 400,
  illegal_state = 401,
  not_found = 500,
  illegal_address = 700,
  assertion = 710,
  not_supported = 801,
  capture_unsupported = 900,
  capture_invalidated = 901,
  capture_merge = 902,
  capture_unmatched = 903,
  capture_unjoined = 904,
  capture_isolation = 905,
  capture_implicit = 906,
  captured_event = 907,
  capture_wrong_thread = 908,
};

/// Ends the call in progress.
struct Refusal {
  Status status;
};

inline void require(bool condition, Status otherwise) {
  if (!condition) throw Refusal{otherwise};
}

template <class T, class Value>
void give(T* result, const Value& value) {
  require(result != nullptr, Status::invalid_value);
  *result = value;
}

/// Never destroyed, because PyTorch's static destructors still make calls.
template <class T>
T& lasting() {
  static T& value = *new T;
  return value;
}

/// Guards all state. A kernel runs under it too.
inline std::mutex& state_lock() { return lasting<std::mutex>(); }

/// What `cudaGetLastError` gives.
inline thread_local Status last_runtime_error = Status::success;

template <class Body>
Status locked_call(const Body& body) {
  const std::scoped_lock lock(state_lock());
  try {
    body();
    return Status::success;
  } catch (const Refusal& refusal) {
    return refusal.status;
  }
}

/// Set by `cuInit`, and by any call of the runtime.
inline bool driver_initialized = false;

template <class Body>
Status driver_call(const Body& body) {
  return locked_call([&] {
    require(driver_initialized, Status::not_initialized);
    body();
  });
}

template <class Body>
Status runtime_call(const Body& body) {
  const Status status = locked_call([&] {
    driver_initialized = true;
    body();
  });
  if (status != Status::success) last_runtime_error = status;
  return status;
}

}  // namespace fxfarm::testing::cuda
