// A request in a file, with the client's answers: what `fxfarm compile` needs to stand in for the client.
#pragma once

#include "messages/client.hpp"

namespace fxfarm::messages {

/// Changes with any struct in the file. Each version has only added to the one before, so all of them are read.
inline constexpr std::int64_t saved_request_version = 3;

/// The part of a `SavedRequest` that every version has.
struct SavedVersion {
  std::int64_t fxfarm_request = 0;
  FXFARM_FIELDS(SavedVersion, fxfarm_request);
};

/// The contents of a ".fxreq" file, encoded as a message's body is. It holds no weights.
struct SavedRequest {
  std::int64_t fxfarm_request = 0;
  CompileRequest request;
  /// The bodies of the farm's `RunPasses`, and under `frontend` that of its `Trace`. An answer holds for these alone.
  std::map<ir::Stage, ir::Bytes> questions;
  std::map<ir::Stage, PassesDone> passes;
  std::optional<Traced> traced;
  /// What the client said to the one question that it could not answer.
  std::optional<Failed> failed;
  FXFARM_FIELDS(SavedRequest, fxfarm_request, request, questions, passes, traced, failed);
};

}  // namespace fxfarm::messages
