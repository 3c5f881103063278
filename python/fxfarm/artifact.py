"""Reads parts of an encoded `Artifact`, which is otherwise the runtime's business."""

from typing import Any

import msgpack


def read_field(artifact: bytes, wanted: str, default: Any) -> Any:
    """Skips the other fields, among which the plans are large."""
    unpacker = msgpack.Unpacker(max_buffer_size=len(artifact))
    unpacker.feed(artifact)
    for _ in range(unpacker.read_map_header()):
        if unpacker.unpack() == wanted:
            return unpacker.unpack()
        unpacker.skip()
    return default
