#include "cache/entries/pieces.hpp"

#include "host/hash.hpp"
#include "messages/build.hpp"

namespace fxfarm::cache {

messages::Message transfer_piece(const Records& records, const messages::Message& request, bool read_only) {
  if (request.is<messages::PieceId>()) {
    auto piece = std::move(records.read_bytes(Kind::artifact, {request.as<messages::PieceId>().id}).front());
    if (!piece.content) {
      throw ir::Error(ir::ErrorKind::invalid, "a piece of it " + piece.damage.value_or("has been evicted"));
    }
    return messages::Message::of(messages::Piece{{std::move(*piece.content)}});
  }
  if (read_only) throw ir::Error(ir::ErrorKind::refused, "a read-only key cannot store code");
  const std::string content = request.as<messages::KeepPiece>().content.data;
  const messages::PieceId kept{host::to_hex(host::raw_digest({"piece", content}))};
  records.store().put({records.sealed(Kind::artifact, kept.id, content)});
  return messages::Message::of(kept);
}

}  // namespace fxfarm::cache
