"""The artifact of code that a client has built. Large code lies outside it, in pieces that travel one by one."""

import msgpack

from fxfarm.client.conversation import Conversation
from fxfarm.errors import Error
from fxfarm.ir import Expr, Struct, pack

#: With its message, a piece is within the lowest limit that a farm can have.
PIECE_BYTES = 1_000_000
_HEADING = {"kind": "inductor", "version": 1}


def store(conversation: Conversation, code: bytes, guards: list[Expr]) -> Struct:
    """Gives a `Built`, but for its passes."""
    head = _HEADING | {"guards": guards}
    if len(code) <= PIECE_BYTES:
        return {"artifact": pack(head | {"code": code}), "guards": guards}
    starts = range(0, len(code), PIECE_BYTES)
    ids = [conversation.ask("KeepPiece", {"content": code[start : start + PIECE_BYTES]})["id"] for start in starts]
    return {"artifact": pack(head | {"pieces": ids}), "guards": guards, "pieces": ids, "piece_bytes": len(code)}


def fetch(conversation: Conversation, artifact: bytes) -> bytes:
    head = msgpack.unpackb(artifact)
    if not _HEADING.items() <= head.items():
        raise Error("the artifact is of another kind or version")
    return head.get("code") or b"".join(conversation.ask("PieceId", {"id": id})["content"] for id in head["pieces"])
