// The names and texts of errors, in both APIs.
#include <algorithm>
#include <array>
#include <utility>

#include "cuda/calls.hpp"

using namespace fxfarm::testing::cuda;

namespace {

struct Wording {
  Status status;
  const char* driver_name;
  const char* runtime_name;
  const char* text;
};

constexpr auto wordings = std::to_array<Wording>({
    {Status::success, "CUDA_SUCCESS", "cudaSuccess", "no error"},
    {Status::invalid_value, "CUDA_ERROR_INVALID_VALUE", "cudaErrorInvalidValue", "invalid argument"},
    {Status::out_of_memory, "CUDA_ERROR_OUT_OF_MEMORY", "cudaErrorMemoryAllocation", "out of memory"},
    {Status::not_initialized, "CUDA_ERROR_NOT_INITIALIZED", "cudaErrorInitializationError", "initialization error"},
    {Status::invalid_device, "CUDA_ERROR_INVALID_DEVICE", "cudaErrorInvalidDevice", "invalid device ordinal"},
    {Status::invalid_context, "CUDA_ERROR_INVALID_CONTEXT", "cudaErrorDeviceUninitialized", "invalid device context"},
    {Status::invalid_ptx, "CUDA_ERROR_INVALID_PTX", "cudaErrorInvalidPtx", "a PTX JIT compilation failed"},
    {Status::unsupported_ptx_version, "CUDA_ERROR_UNSUPPORTED_PTX_VERSION", "cudaErrorUnsupportedPtxVersion",
     "the provided PTX was compiled with an unsupported toolchain."},
    {Status::invalid_handle, "CUDA_ERROR_INVALID_HANDLE", "cudaErrorInvalidResourceHandle", "invalid resource handle"},
    {Status::illegal_state, "CUDA_ERROR_ILLEGAL_STATE", "cudaErrorIllegalState",
     "the operation cannot be performed in the present state"},
    {Status::not_found, "CUDA_ERROR_NOT_FOUND", "cudaErrorSymbolNotFound", "named symbol not found"},
    {Status::illegal_address, "CUDA_ERROR_ILLEGAL_ADDRESS", "cudaErrorIllegalAddress",
     "an illegal memory access was encountered"},
    {Status::assertion, "CUDA_ERROR_ASSERT", "cudaErrorAssert", "device-side assert triggered"},
    {Status::not_supported, "CUDA_ERROR_NOT_SUPPORTED", "cudaErrorNotSupported", "operation not supported"},
    {Status::capture_unsupported, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "cudaErrorStreamCaptureUnsupported",
     "operation not permitted when stream is capturing"},
    {Status::capture_invalidated, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", "cudaErrorStreamCaptureInvalidated",
     "operation failed due to a previous error during capture"},
    {Status::capture_merge, "CUDA_ERROR_STREAM_CAPTURE_MERGE", "cudaErrorStreamCaptureMerge",
     "operation would result in a merge of separate capture sequences"},
    {Status::capture_unmatched, "CUDA_ERROR_STREAM_CAPTURE_UNMATCHED", "cudaErrorStreamCaptureUnmatched",
     "capture was not ended in the same stream as it began"},
    {Status::capture_unjoined, "CUDA_ERROR_STREAM_CAPTURE_UNJOINED", "cudaErrorStreamCaptureUnjoined",
     "capturing stream has unjoined work"},
    {Status::capture_isolation, "CUDA_ERROR_STREAM_CAPTURE_ISOLATION", "cudaErrorStreamCaptureIsolation",
     "dependency created on uncaptured work in another stream"},
    {Status::capture_implicit, "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT", "cudaErrorStreamCaptureImplicit",
     "operation would make the legacy stream depend on a capturing blocking stream"},
    {Status::captured_event, "CUDA_ERROR_CAPTURED_EVENT", "cudaErrorCapturedEvent",
     "operation not permitted on an event last recorded in a capturing stream"},
    {Status::capture_wrong_thread, "CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD", "cudaErrorStreamCaptureWrongThread",
     "attempt to terminate a thread-local capture sequence from another thread"},
});

const char* words(Status status, const char* Wording::* which, const char* otherwise) {
  const auto* found = std::ranges::find(wordings, status, &Wording::status);
  return found == wordings.end() ? otherwise : found->*which;
}

Status give_words(Status status, const char* Wording::* which, const char** result) {
  if (result == nullptr) return Status::invalid_value;
  *result = words(status, which, nullptr);
  return *result != nullptr ? Status::success : Status::invalid_value;
}

constexpr const char* unrecognized = "unrecognized error code";

}  // namespace

extern "C" {

Status cuGetErrorName(Status status, const char** name) { return give_words(status, &Wording::driver_name, name); }
Status cuGetErrorString(Status status, const char** text) { return give_words(status, &Wording::text, text); }

const char* cudaGetErrorName(Status status) { return words(status, &Wording::runtime_name, unrecognized); }
const char* cudaGetErrorString(Status status) { return words(status, &Wording::text, unrecognized); }

Status cudaGetLastError() { return std::exchange(last_runtime_error, Status::success); }
Status cudaPeekAtLastError() { return last_runtime_error; }
}
