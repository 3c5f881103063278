// Streams and events. Work runs at once, unless its stream is being captured into a graph.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "cuda/contexts.hpp"

namespace fxfarm::testing::cuda {

using Work = std::function<void()>;

struct Graph {
  std::vector<Work> nodes;
};

enum class CaptureMode : int { global = 0, thread_only = 1, relaxed = 2 };

/// What `cudaThreadExchangeStreamCaptureMode` sets.
inline thread_local CaptureMode thread_capture_mode = CaptureMode::global;

struct Capture {
  Handle graph = 0, origin = 0;
  CaptureMode mode = CaptureMode::global;
  std::thread::id thread = std::this_thread::get_id();
  bool invalidated = false, ended = false;
};

/// A point within a capture, with the nodes that come before it.
struct CapturePoint {
  std::shared_ptr<Capture> capture;
  std::set<std::size_t> preceding;

  bool capturing() const { return capture && !capture->ended; }
};

struct Stream {
  Context* context = nullptr;
  /// Whether it is ordered with the legacy stream. PyTorch's are not.
  bool blocking = false;
  bool legacy = false;
  int priority = 0;
  CapturePoint point;
};

struct Event {
  Context* context = nullptr;
  bool timed = false;
  std::optional<std::chrono::steady_clock::time_point> recorded_at;
  CapturePoint point;
};

/// The default streams' handles mean those of `current`.
Stream& stream_of(Handle handle, Context& current);

void enqueue(Stream& stream, Work work);
void record(Event& event, Stream& stream);
void wait_for(Stream& stream, const Event& event);

/// Each refuses what a capture forbids, and reports a fault.
void query(Stream& stream);
void query(const Event& event);
void query(Context& context);

/// For calls such as `cudaMalloc`, which a graph would not repeat.
void refuse_if_unsafe_for_capture();
void begin_capture(Handle stream, CaptureMode mode);
/// Gives the graph.
Handle end_capture(Handle stream);

}  // namespace fxfarm::testing::cuda
