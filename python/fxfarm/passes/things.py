"""The things outside a process's memory that a pass can read, and a digest of what it would find in each."""

import errno
import hashlib
import os
import re
import stat
from collections.abc import Callable
from typing import NamedTuple

from fxfarm.capture.identity import digest

VARIABLE = "variable"
VARIABLE_NAMES = "list of variables"
FILE = "file"
LISTING = "listing of"
PRESENCE = "presence of"
STATUS = "size or time of"
LINK = "link"
DIRECTORY = "working directory"
#: The kinds whose names are paths.
PATHS = (FILE, LISTING, PRESENCE, STATUS, LINK)

ABSOLUTE_PATH = re.compile(rb"(?<![\w./}])/\w")
# A file that names other files is a short one.
_SEARCHED_BYTES = 1 << 20


class Thing(NamedTuple):
    kind: str
    name: str = ""


class Finding(NamedTuple):
    digest: str
    #: Whether the value holds an absolute path.
    spells_path: bool = False


ABSENT = Finding("absent")
#: A pipe or a device, which gives something else each time.
STREAM = Finding("stream")


def find(thing: Thing) -> Finding:
    try:
        return _FINDERS[thing.kind](thing.name)
    except (FileNotFoundError, NotADirectoryError, KeyError, ValueError):
        return ABSENT
    except OSError as error:
        return Finding(errno.errorcode.get(error.errno or 0, "unreadable"))


def _of_text(*parts: str) -> Finding:
    encoded = [os.fsencode(part) for part in parts]
    return Finding(digest(*encoded), any(map(ABSOLUTE_PATH.search, encoded)))


def _file(path: str) -> Finding:
    mode = os.stat(path).st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or path == os.devnull):
        return STREAM
    with open(path, "rb") as file:
        start = file.read(_SEARCHED_BYTES)
        hasher = hashlib.file_digest(file, lambda: hashlib.sha256(start))
    return Finding(hasher.hexdigest(), bool(ABSOLUTE_PATH.search(start)))


def _listing(path: str) -> Finding:
    with os.scandir(path) as entries:
        return _of_text(*sorted(each.name + "/" * each.is_dir() for each in entries if each.name != "__pycache__"))


def _status(path: str) -> Finding:
    status = os.stat(path)
    return _of_text(repr((status.st_mode, status.st_size, status.st_mtime_ns)))


_FINDERS: dict[str, Callable[[str], Finding]] = {
    VARIABLE: lambda name: _of_text(name, os.environ[name]),
    VARIABLE_NAMES: lambda _: _of_text(*sorted(os.environ)),
    FILE: _file,
    LISTING: _listing,
    PRESENCE: lambda path: Finding(f"type {stat.S_IFMT(os.stat(path).st_mode):o}"),
    STATUS: _status,
    LINK: lambda path: _of_text(os.readlink(path)),
    DIRECTORY: lambda _: _of_text(os.getcwd()),
}
KINDS = frozenset(_FINDERS)
