"""The identities of PyTorch and of this package, for keys and for saved code."""

import functools
import hashlib
import os
from collections.abc import Iterable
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
    if not path.is_dir():
        return _hash_named(path.parent, [path])
    files: list[Path] = []
    for folder, folders, names in os.walk(path, followlinks=True):
        folders[:] = [name for name in folders if name not in ("__pycache__", ".git")]
        files += [Path(folder, name) for name in names]
    return _hash_named(path, files)


def _hash_named(root: Path, files: Iterable[Path]) -> str:
    named = sorted((os.fsencode(file.relative_to(root)), file) for file in files)
    return digest(*(part for name, file in named for part in (name, file.read_bytes())))


def hash_sources(root: Path, patterns: Iterable[str]) -> str:
    return _hash_named(root, (file for pattern in patterns for file in root.glob(pattern)))


@functools.cache
def torch_build() -> str:
    sources = hash_sources(Path(torch.__file__).parent, _TRACING_SOURCES)
    return f"{torch.__version__} {torch.version.git_version[:12]} {sources[:16]}"


@functools.cache
def client_build() -> str:
    """Of what decides a request and a trace. Clients that were built apart from one source must share entries."""
    root = Path(__file__).parent.parent
    return short_digest(" ".join([_hash_named(root, root.rglob("*.py")), *_runtime.raising_ops()]))


@functools.cache
def runtime_build() -> str:
    """Of the C++ that runs artifacts."""
    return _runtime.build_of(os.fsencode(_runtime.__file__))
