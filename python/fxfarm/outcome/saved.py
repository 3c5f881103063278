"""Writes a request, with the client's answers, as a file for `fxfarm compile`. messages/saved.hpp gives the format."""

import contextlib
import os
import shlex
from pathlib import Path

from fxfarm import _runtime
from fxfarm.capture.identity import digest
from fxfarm.client import farms
from fxfarm.client.job import Job
from fxfarm.ir import pack
from fxfarm.reporting import log, warn_once

# They say where this client compiles and writes, which is for whoever runs the file to choose.
_LOCAL_OPTIONS = ("url", "key_file", "plugins", "report_dir", "request_dir", "background")
# A program that fails on every new shape must not fill the disk.
_KEPT_FAILURES = 32
_KEPT_BYTES = 256 << 20


def write_whole(path: Path, contents: bytes, mode: int = 0o666) -> Path:
    """The file appears whole or not at all, on a full disk too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".fxfarm-draft-{os.urandom(8).hex()}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(contents)
        return draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _contents(job: Job) -> bytes:
    options = {name: value for name, value in job.request["options"].items() if name not in _LOCAL_OPTIONS}
    saved = {"request": job.request | {"options": options}, "passes": job.passes_done, "traced": job.traced}
    saved |= {"questions": job.questions, "failed": job.own_failure}
    return pack({"fxfarm_request": _runtime.SAVED_REQUEST_VERSION, **saved})


def _make_room(folder: Path, needed: int) -> None:
    """Deletes the oldest files. Among them are drafts, which a killed process leaves."""
    files = []
    for path in [*folder.glob("*.fxreq"), *folder.glob(".*")]:
        with contextlib.suppress(FileNotFoundError):
            files.append((path.stat(), path))
    files.sort(key=lambda file: file[0].st_mtime, reverse=True)
    for count, (status, path) in enumerate(files, start=2):
        needed += status.st_size
        if count > _KEPT_FAILURES or needed > _KEPT_BYTES:
            path.unlink(missing_ok=True)


def save_request(job: Job, folder: Path, key: str) -> None:
    try:
        log.info("wrote %s", write_whole(folder.expanduser() / f"{key[:16]}.fxreq", _contents(job)))
    except OSError as error:
        warn_once(f"cannot save a request to {folder}: {error.strerror}")


def save_failure(job: Job) -> str | None:
    """The file's path, quoted for a shell. There is none if the graph is in no request, or that cannot be kept."""
    if not job.has_request:
        return None
    contents = _contents(job)
    if len(contents) > _KEPT_BYTES:
        return None
    try:
        folder = farms.private_folder("failures")
        _make_room(folder, len(contents))
        path = write_whole(folder / f"{digest(contents)[:16]}.fxreq", contents, 0o600)
    except OSError as error:
        log.debug("cannot save the failed request: %s", error)
        return None
    return shlex.quote(str(path))
