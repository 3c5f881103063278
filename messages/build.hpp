// The messages of a job whose code the client's Inductor builds. The farm keeps that code, and never opens it.
#pragma once

#include <string>
#include <vector>

#include "messages/client.hpp"

namespace fxfarm::messages {

/// Coordinator: compile the graph with Inductor, and answer `Built`.
struct Build {
  /// If not, the client need not pack the code.
  bool is_kept = false;
  FXFARM_FIELDS(Build, is_kept);
};

struct Built {
  ir::Bytes artifact;
  /// If the code is not in the artifact: the ids that `KeepPiece` gave for it, and its size.
  std::vector<std::string> pieces;
  std::int64_t piece_bytes = 0;
  /// All that the code assumes about the request's symbols.
  std::vector<ir::Expr> guards;
  /// Of the joint and post-grad passes. Its manifest is `incomplete` if there is nothing to store, and it is `opaque`
  /// if the graph's code can be stored only by its traced graphs.
  PassesDone passes;
  FXFARM_FIELDS(Built, artifact, pieces, piece_bytes, guards, passes);
};

/// Client, outside a job: large code travels in pieces, so that it holds up no heartbeat and no call of the store.
struct KeepPiece {
  ir::Bytes content;
  FXFARM_FIELDS(KeepPiece, content);
};

/// The answer to `KeepPiece`. From a client, it asks for that `Piece`.
struct PieceId {
  std::string id;
  FXFARM_FIELDS(PieceId, id);
};

struct Piece {
  ir::Bytes content;
  FXFARM_FIELDS(Piece, content);
};

}  // namespace fxfarm::messages
