"""Writes a file so that it appears whole or not at all, on a full disk too."""

import os
from pathlib import Path


def write_whole(path: Path, contents: bytes, mode: int = 0o666) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".fxfarm-draft-{os.urandom(8).hex()}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(contents)
        return draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
