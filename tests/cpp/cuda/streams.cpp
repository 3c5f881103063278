#include "cuda/streams.hpp"

#include <array>
#include <utility>

namespace fxfarm::testing::cuda {
namespace {

/// Null, `cudaStreamLegacy` and `cudaStreamPerThread`. The last is treated as the legacy stream too.
constexpr Handle last_default_stream = 2;

[[noreturn]] void invalidate(Capture& capture, Status status) {
  capture.invalidated = true;
  throw Refusal{status};
}

template <class Predicate>
void refuse_if_capturing(Status status, const Predicate& affected) {
  for (const auto& [handle, stream] : handles<Stream>().objects) {
    if (stream->point.capturing() && affected(*stream)) invalidate(*stream->point.capture, status);
  }
}

void check_use(const Stream& stream) {
  if (stream.point.capturing()) require(!stream.point.capture->invalidated, Status::capture_invalidated);
  if (!stream.legacy) return;
  refuse_if_capturing(Status::capture_implicit,
                      [&](const Stream& other) { return other.blocking && other.context == stream.context; });
}

}  // namespace

Stream& stream_of(Handle handle, Context& current) {
  if (handle > last_default_stream) return *handles<Stream>().at(handle);
  Stream& stream = lasting<std::array<Stream, device_count>>()[current.device];
  stream.context = &current;
  stream.legacy = true;
  return stream;
}

void enqueue(Stream& stream, Work work) {
  stream.context->require_usable();
  check_use(stream);
  if (!stream.point.capturing()) return work();
  auto& nodes = handles<Graph>().at(stream.point.capture->graph)->nodes;
  stream.point.preceding.insert(nodes.size());
  nodes.push_back(std::move(work));
}

void record(Event& event, Stream& stream) {
  require(event.context == stream.context, Status::invalid_handle);
  check_use(stream);
  event.point = stream.point.capturing() ? stream.point : CapturePoint{};
  event.recorded_at = std::chrono::steady_clock::now();
}

void wait_for(Stream& stream, const Event& event) {
  check_use(stream);
  CapturePoint& point = stream.point;
  if (!event.point.capturing()) {
    if (point.capturing() && event.recorded_at) invalidate(*point.capture, Status::capture_isolation);
    return;
  }
  if (stream.legacy) invalidate(*event.point.capture, Status::capture_implicit);
  if (!point.capturing()) point = {event.point.capture, {}};
  if (point.capture != event.point.capture) invalidate(*point.capture, Status::capture_merge);
  point.preceding.insert(event.point.preceding.begin(), event.point.preceding.end());
}

void query(Stream& stream) {
  if (stream.point.capturing()) invalidate(*stream.point.capture, Status::capture_unsupported);
  check_use(stream);
  refuse_if_unsafe_for_capture();
  stream.context->report_fault();
}

void query(const Event& event) {
  if (event.point.capturing()) invalidate(*event.point.capture, Status::captured_event);
  refuse_if_unsafe_for_capture();
  event.context->report_fault();
}

void query(Context& context) {
  refuse_if_capturing(Status::capture_unsupported, [&](const Stream& stream) { return stream.context == &context; });
  context.report_fault();
}

void refuse_if_unsafe_for_capture() {
  if (thread_capture_mode == CaptureMode::relaxed) return;
  refuse_if_capturing(Status::capture_unsupported, [](const Stream& stream) {
    const Capture& capture = *stream.point.capture;
    if (capture.thread == std::this_thread::get_id()) return capture.mode != CaptureMode::relaxed;
    return capture.mode == CaptureMode::global && thread_capture_mode == CaptureMode::global;
  });
}

void begin_capture(Handle stream, CaptureMode mode) {
  Stream& origin = stream_of(stream, runtime_context());
  require(!origin.legacy, Status::capture_unsupported);
  require(!origin.point.capturing(), Status::illegal_state);
  const Handle graph = handles<Graph>().add(std::make_shared<Graph>());
  origin.point = {std::make_shared<Capture>(Capture{.graph = graph, .origin = stream, .mode = mode}), {}};
}

Handle end_capture(Handle stream) {
  const CapturePoint& point = stream_of(stream, runtime_context()).point;
  require(point.capturing(), Status::illegal_state);
  Capture& capture = *point.capture;
  if (capture.origin != stream) invalidate(capture, Status::capture_unmatched);
  require(capture.mode == CaptureMode::relaxed || capture.thread == std::this_thread::get_id(),
          Status::capture_wrong_thread);
  capture.ended = true;
  const bool joined = point.preceding.size() == handles<Graph>().at(capture.graph)->nodes.size();
  if (joined && !capture.invalidated) return capture.graph;
  handles<Graph>().remove(capture.graph);
  throw Refusal{capture.invalidated ? Status::capture_invalidated : Status::capture_unjoined};
}

}  // namespace fxfarm::testing::cuda
