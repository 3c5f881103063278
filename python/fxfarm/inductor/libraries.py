"""The C++ libraries of Inductor's code. Its own entries have only their sources."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from torch._inductor.codecache import CppCodeCache, CppPythonBindingsCodeCache, PyCodeCache
from torch._inductor.runtime.cache_dir_utils import cache_dir

from fxfarm.capture.identity import digest
from fxfarm.patching import replaced

#: By a digest of what Inductor asks for.
Libraries = dict[str, bytes]


@contextlib.contextmanager
def _intercepting(handle: Callable[[Any, str, Callable[[], Any]], Any]) -> Iterator[None]:
    """`handle` takes Inductor's cache, the library's name, and the usual way to start its build."""
    usual = CppCodeCache.load_async.__func__

    def load_async(cache: Any, main_code: str, *args: Any, **kwargs: Any) -> Any:
        def start() -> Any:
            return usual(cache, main_code, *args, **kwargs)

        if not issubclass(cache, CppPythonBindingsCodeCache):  # A candidate that Inductor only times.
            return start()
        parts = (cache.__name__, main_code, args[:1], kwargs.get("optimized_code"), list(kwargs.get("extra_flags", ())))
        return handle(cache, digest(repr(parts).encode()), start)

    with replaced(CppCodeCache, "load_async", classmethod(load_async)):
        yield


@contextlib.contextmanager
def collecting() -> Iterator[Callable[[], Libraries]]:
    """Around a compile. Gives a way to read what it has built."""
    loaders: dict[str, Callable[[], Any]] = {}
    with (
        _intercepting(lambda _, name, start: loaders.setdefault(name, start())),
        # A module that this process has loaded before would ask for no library.
        replaced(PyCodeCache, "modules_no_attr", {}),
    ):
        yield lambda: {name: Path(load().__file__).read_bytes() for name, load in loaders.items()}


def serving(libraries: Libraries) -> contextlib.AbstractContextManager[None]:
    """Around a load, which then starts no compiler."""

    def serve(cache: Any, name: str, start: Callable[[], Any]) -> Any:
        if name not in libraries:
            return start()
        # Where Inductor itself loads libraries from, since other folders may forbid it. On NFS a loaded file stays.
        with tempfile.TemporaryDirectory(dir=cache_dir(), ignore_cleanup_errors=True) as folder:
            file = Path(folder, f"{name}.so")
            file.write_bytes(libraries[name])
            library = cache._load_library(str(file), f"fxfarm_{digest(libraries[name])}")
        return lambda: library

    return _intercepting(serve)
