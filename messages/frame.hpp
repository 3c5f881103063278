// The messages of the cache's level 0, where a client asks for a Python frame before Dynamo has traced it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "messages/stored.hpp"

namespace fxfarm::messages {

/// Client: starts a job, which ends with `FrameDone` or `Failed`.
struct FrameRequest {
  /// The part of the key that only a client can make: the frame's code, its arguments and Dynamo's settings.
  std::vector<KeyField> fields;
  /// What the frame's graphs would be compiled with. Its program is empty.
  CompileRequest compile;
  FXFARM_FIELDS(FrameRequest, fields, compile);
};

/// Coordinator: an earlier trace left this. Answer `FrameChecked`.
struct CheckFrame {
  /// Only clients read it.
  ir::Bytes record;
  FXFARM_FIELDS(CheckFrame, record);
};

struct FrameChecked {
  /// The first thing that is not as that trace found it, in words. Absent if the record holds.
  std::optional<std::string> difference;
  /// Of what is there in its place.
  std::string digest;
  FXFARM_FIELDS(FrameChecked, difference, digest);
};

/// Coordinator: trace the frame, compile its graphs in jobs of their own, and answer `FrameTraced`.
struct TraceFrame {
  /// Empty if nothing like the frame is stored.
  std::string reason;
  FXFARM_FIELDS(TraceFrame, reason);
};

struct FrameTraced {
  ir::Bytes record;
  std::vector<GraphLink> graphs;
  /// In place of both: why the trace cannot be stored.
  std::optional<std::string> obstacle;
  FXFARM_FIELDS(FrameTraced, record, graphs, obstacle);
};

struct FrameDone {
  /// After `hit` or `joined`, the client may use the last record that it checked.
  CacheResult cache = CacheResult::miss;
  /// As in `TraceFrame`.
  std::string reason;
  /// For a hit or a join: the code of the record's graphs.
  std::vector<Compiled> graphs;
  FXFARM_FIELDS(FrameDone, cache, reason, graphs);
};

}  // namespace fxfarm::messages
