// The runtime's calls for streams, events and graphs.
#include <algorithm>
#include <utility>

#include "cuda/activity.hpp"
#include "cuda/streams.hpp"

using namespace fxfarm::testing::cuda;

namespace {

constexpr unsigned non_blocking_flag = 1, disable_timing_flag = 2;
constexpr int least_priority = 0, greatest_priority = -5;

enum class CaptureStatus : int { none, active, invalidated };

struct ExecutableGraph {
  Graph graph;
};

Stream& runtime_stream(Handle stream) { return stream_of(stream, runtime_context()); }

template <class T>
void synchronize(T& awaited) {
  ++activity().counts.synchronizations;
  query(awaited);
}

CaptureStatus status_of(const CapturePoint& point) {
  if (!point.capturing()) return CaptureStatus::none;
  return point.capture->invalidated ? CaptureStatus::invalidated : CaptureStatus::active;
}

}  // namespace

extern "C" {

Status cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least != nullptr) *least = least_priority;
  if (greatest != nullptr) *greatest = greatest_priority;
  return Status::success;
}

Status cudaStreamCreateWithPriority(Handle* stream, unsigned flags, int priority) {
  return runtime_call([&] {
    const Stream created{.context = &runtime_context(),
                         .blocking = (flags & non_blocking_flag) == 0,
                         .priority = std::clamp(priority, greatest_priority, least_priority),
                         .point = {}};
    give(stream, handles<Stream>().add(std::make_shared<Stream>(created)));
  });
}

Status cudaStreamCreateWithFlags(Handle* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, least_priority);
}

Status cudaStreamCreate(Handle* stream) { return cudaStreamCreateWithFlags(stream, 0); }

Status cudaStreamDestroy(Handle stream) {
  return runtime_call([&] { handles<Stream>().remove(stream); });
}

Status cudaStreamGetPriority(Handle stream, int* priority) {
  return runtime_call([&] { give(priority, runtime_stream(stream).priority); });
}

Status cudaStreamQuery(Handle stream) {
  return runtime_call([&] { query(runtime_stream(stream)); });
}

Status cudaStreamSynchronize(Handle stream) {
  return runtime_call([&] { synchronize(runtime_stream(stream)); });
}

Status cudaDeviceSynchronize() {
  return runtime_call([&] { synchronize(runtime_context()); });
}

Status cuStreamSynchronize(Handle stream) {
  return driver_call([&] { synchronize(stream_of(stream, driver_context())); });
}

Status cuCtxSynchronize() {
  return driver_call([&] { synchronize(driver_context()); });
}

Status cudaLaunchHostFunc(Handle stream, void (*function)(void*), void* data) {
  return runtime_call([&] {
    require(function != nullptr, Status::invalid_value);
    enqueue(runtime_stream(stream), [=] {
      // The function may need Python's lock, whose holder may be waiting for ours.
      state_lock().unlock();
      function(data);
      state_lock().lock();
    });
  });
}

Status cudaEventCreateWithFlags(Handle* event, unsigned flags) {
  return runtime_call([&] {
    const Event created{&runtime_context(), (flags & disable_timing_flag) == 0, std::nullopt, {}};
    give(event, handles<Event>().add(std::make_shared<Event>(created)));
  });
}

Status cudaEventCreate(Handle* event) { return cudaEventCreateWithFlags(event, 0); }

Status cudaEventDestroy(Handle event) {
  return runtime_call([&] { handles<Event>().remove(event); });
}

Status cudaEventRecordWithFlags(Handle event, Handle stream, unsigned flags) {
  return runtime_call([&] {
    require(flags == 0, Status::not_supported);
    record(*handles<Event>().at(event), runtime_stream(stream));
  });
}

Status cudaEventRecord(Handle event, Handle stream) { return cudaEventRecordWithFlags(event, stream, 0); }

Status cudaStreamWaitEvent(Handle stream, Handle event, unsigned flags) {
  return runtime_call([&] {
    require(flags == 0, Status::not_supported);
    wait_for(runtime_stream(stream), *handles<Event>().at(event));
    ++activity().counts.stream_waits;
  });
}

Status cudaEventQuery(Handle event) {
  return runtime_call([&] { query(*handles<Event>().at(event)); });
}

Status cudaEventSynchronize(Handle event) {
  return runtime_call([&] { synchronize(*handles<Event>().at(event)); });
}

Status cudaEventElapsedTime(float* milliseconds, Handle start, Handle end) {
  return runtime_call([&] {
    const Event &first = *handles<Event>().at(start), &last = *handles<Event>().at(end);
    require(first.timed && last.timed && first.recorded_at && last.recorded_at, Status::invalid_handle);
    give(milliseconds, std::chrono::duration<float, std::milli>(*last.recorded_at - *first.recorded_at).count());
  });
}

Status cudaThreadExchangeStreamCaptureMode(CaptureMode* mode) {
  return runtime_call([&] {
    require(mode != nullptr, Status::invalid_value);
    std::swap(*mode, thread_capture_mode);
  });
}

Status cudaStreamBeginCapture(Handle stream, CaptureMode mode) {
  return runtime_call([&] { begin_capture(stream, mode); });
}

Status cudaStreamEndCapture(Handle stream, Handle* graph) {
  return runtime_call([&] {
    give(graph, Handle{0});
    *graph = end_capture(stream);
  });
}

Status cudaStreamIsCapturing(Handle stream, CaptureStatus* status) {
  return runtime_call([&] { give(status, status_of(runtime_stream(stream).point)); });
}

Status cuStreamIsCapturing(Handle stream, CaptureStatus* status) {
  return driver_call([&] { give(status, status_of(stream_of(stream, driver_context()).point)); });
}

/// Nodes have no handles here, so the list of dependencies is always empty.
Status cudaStreamGetCaptureInfo(Handle stream, CaptureStatus* status, unsigned long long* id, Handle* graph,
                                const void** dependencies, const void** edges, std::size_t* dependency_count) {
  return runtime_call([&] {
    const CapturePoint& point = runtime_stream(stream).point;
    give(status, status_of(point));
    if (!point.capturing()) return;
    if (id != nullptr) *id = point.capture->graph;
    if (graph != nullptr) *graph = point.capture->graph;
    if (dependencies != nullptr) *dependencies = nullptr;
    if (edges != nullptr) *edges = nullptr;
    if (dependency_count != nullptr) *dependency_count = 0;
  });
}

Status cudaGraphGetNodes(Handle graph, const Handle* nodes, std::size_t* count) {
  return runtime_call([&] {
    require(nodes == nullptr, Status::not_supported);
    give(count, handles<Graph>().at(graph)->nodes.size());
  });
}

Status cudaGraphInstantiateWithFlags(Handle* executable, Handle graph, unsigned long long /*flags*/) {
  return runtime_call([&] {
    const ExecutableGraph copy{*handles<Graph>().at(graph)};
    give(executable, handles<ExecutableGraph>().add(std::make_shared<ExecutableGraph>(copy)));
  });
}

Status cudaGraphLaunch(Handle executable, Handle stream) {
  return runtime_call([&] {
    enqueue(runtime_stream(stream), [launched = handles<ExecutableGraph>().at(executable)] {
      for (const Work& node : launched->graph.nodes) node();
    });
    ++activity().counts.graph_launches;
  });
}

Status cudaGraphDestroy(Handle graph) {
  return runtime_call([&] { handles<Graph>().remove(graph); });
}

Status cudaGraphExecDestroy(Handle executable) {
  return runtime_call([&] { handles<ExecutableGraph>().remove(executable); });
}
}
