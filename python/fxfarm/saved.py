"""Writes a request, with the client's answers, as a file for `fxfarm compile`. messages/saved.hpp gives the format."""

import os
import shlex
from pathlib import Path

from fxfarm import farms
from fxfarm.capture.identity import digest
from fxfarm.job import Job, pack
from fxfarm.reporting import log, warn_once

_VERSION = 1
# They say where this client compiles and writes, which is for whoever runs the file to choose.
_LOCAL_OPTIONS = ("url", "key_file", "plugins", "report_dir", "request_dir", "background")
# A program that fails on every new shape must not fill the disk.
_KEPT_FAILURES = 32


def _contents(job: Job) -> bytes:
    options = {name: value for name, value in job.request["options"].items() if name not in _LOCAL_OPTIONS}
    saved = {"request": job.request | {"options": options}, "passes": job.passes_done, "traced": job.traced}
    return pack({"fxfarm_request": _VERSION, **saved, "questions": job.questions, "failed": job.own_failure})


def _write(folder: Path, name: str, contents: bytes, mode: int = 0o666) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path, partial = folder / f"{name[:16]}.fxreq", folder / f".{name[:16]}.{os.getpid()}"
    partial.touch(mode)
    partial.write_bytes(contents)
    return partial.replace(path)


def save_request(job: Job, folder: Path, key: str) -> None:
    try:
        log.info("wrote %s", _write(folder.expanduser(), key, _contents(job)))
    except OSError as error:
        warn_once(f"cannot save a request to {folder}: {error.strerror}")


def save_failure(job: Job) -> str | None:
    """The file's path, quoted for a shell. There is none if the graph could not even be put in a request."""
    if not job.has_request:
        return None
    contents = _contents(job)
    try:
        folder = farms.private_folder("failures")
        path = _write(folder, digest(contents), contents, 0o600)
        for old in sorted(folder.glob("*.fxreq"), key=os.path.getmtime)[:-_KEPT_FAILURES]:
            old.unlink(missing_ok=True)
    except OSError as error:
        log.debug("cannot save the failed request: %s", error)
        return None
    return shlex.quote(str(path))
