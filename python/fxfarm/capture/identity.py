"""The identities of PyTorch and of this package, for keys and for saved code."""

import functools
import glob
import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch

from fxfarm import _runtime

# What decides the traced graph. Hashing all of PyTorch's source would cost each process half a second.
_TRACING_SOURCES = ("_functorch/_aot_autograd/*.py", "_decomp/*.py", "_refs/__init__.py", "nn/functional.py")


def digest(*parts: bytes) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(len(part).to_bytes(8, "little"))
        hasher.update(part)
    return hasher.hexdigest()


def short_digest(text: str | bytes) -> str:
    return digest(text if isinstance(text, bytes) else text.encode(errors="backslashreplace"))[:16]


def hash_files(*paths: str | os.PathLike[str]) -> str:
    """A UUID for a pass, from the contents of files and directories.

    Names count only below each path, so a moved checkout keeps its UUID. `__pycache__` and `.git` are left out.
    """
    if not paths:
        raise ValueError("hash_files needs at least one file or directory")
    return digest(*(_hash_path(Path(path)).encode() for path in paths))


def _hash_path(path: Path) -> str:
    return _hash_named(path, _names_below(path)) if path.is_dir() else _hash_named(path.parent, [path.name])


# These take strings and not paths, which would cost each process's first call several milliseconds.


def _names_below(root: Path) -> Iterator[str]:
    start = len(os.path.join(root, ""))
    for folder, folders, names in os.walk(root, followlinks=True):
        folders[:] = [name for name in folders if name not in ("__pycache__", ".git")]
        yield from (os.path.join(folder, name)[start:] for name in names)


def _hash_named(root: Path, names: Iterable[str]) -> str:
    parts: list[bytes] = []
    prefix = os.fsencode(os.path.join(root, ""))
    for name in sorted(map(os.fsencode, names)):
        with open(prefix + name, "rb", buffering=0) as file:
            parts += name, file.readall()
    return digest(*parts)


def hash_sources(root: Path, patterns: Iterable[str]) -> str:
    return _hash_named(root, (name for pattern in patterns for name in glob.glob(pattern, root_dir=root)))


@functools.cache
def torch_build() -> str:
    sources = hash_sources(Path(torch.__file__).parent, _TRACING_SOURCES)
    return f"{torch.__version__} {torch.version.git_version[:12]} {sources[:16]}"


@functools.cache
def client_build() -> str:
    """Of what decides a request and a trace. Clients that were built apart from one source must share entries."""
    root = Path(__file__).parent.parent
    sources = _hash_named(root, (name for name in _names_below(root) if name.endswith(".py")))
    return short_digest(" ".join([sources, *_runtime.raising_ops()]))


@functools.cache
def runtime_build() -> str:
    """Of the C++ that runs artifacts."""
    return _runtime.build_of(os.fsencode(_runtime.__file__))
