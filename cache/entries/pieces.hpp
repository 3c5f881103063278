// The pieces of large code that a client has built. An entry's variant lists them.
#pragma once

#include "cache/entries/records.hpp"
#include "messages/envelope.hpp"

namespace fxfarm::cache {

/// Answers a `KeepPiece` or a `PieceId`. It blocks, and throws if the store fails or the piece is gone.
messages::Message transfer_piece(const Records& records, const messages::Message& request, bool read_only);

}  // namespace fxfarm::cache
