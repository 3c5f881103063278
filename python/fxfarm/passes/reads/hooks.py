"""Tells a `Watch` what Python does while a pass runs.

Audit events cover files, processes and sockets, whatever name the code calls them by. What has no such event is wrapped
for as long as any pass runs.
"""

import builtins
import contextlib
import functools
import importlib
import importlib.util
import linecache
import multiprocessing.pool
import multiprocessing.process
import os
import queue
import socket
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

import torch
from torch._dynamo.eval_frame import skip_code

from fxfarm.passes import things
from fxfarm.passes.reads.watch import Watch, is_busy, unwatched
from fxfarm.passes.things import Thing

Handler = Callable[..., None]

_PROCESS = "started a process"
_SOCKET = "used a socket"
# The functions of the standard library that hand on more of a status than whether the path is there, and as what.
_SHOW_STATUS = frozenset({"stat", "lstat", "getsize", "getmtime", "getctime", "getatime", "cmp"})
# They look at each folder on the way, and only a link among those matters.
_FOLLOW_LINKS = frozenset({"realpath", "_joinrealpath", "resolve"})
# A pass that holds one of these functions itself goes around its wrapper, and `linecache` reads a file only once.
_UNSEEN: tuple[Any, ...] = (os.stat, os.lstat, os.access, os.readlink, linecache, linecache.getline, linecache.getlines)

#: Those that are running, oldest first.
_watches: list[Watch] = []
_wrappers = contextlib.ExitStack()
_lock = threading.Lock()


class _Thread(threading.local):
    watch: Watch | None = None


_thread = _Thread()


@contextlib.contextmanager
def watching(watch: Watch) -> Iterator[None]:
    _install_audit_hook()
    with _lock:
        if not _watches:
            _wrap_all()
        _watches.append(watch)
    try:
        with _in_this_thread(watch):
            if not isinstance(os.environ, os._Environ):
                watch.lose_track("ran with another object in place of os.environ")
            for unseen in _UNSEEN:
                if any(state.value is unseen for state in watch.states):
                    watch.lose_track(f"uses {unseen.__name__}, whose reads cannot be seen")
            yield
    finally:
        with _lock:
            _watches.remove(watch)
            if not _watches:
                _wrappers.close()
        watch.finish()


@contextlib.contextmanager
def _in_this_thread(watch: Watch) -> Iterator[None]:
    outer, _thread.watch = _thread.watch, watch
    try:
        yield
    finally:
        _thread.watch = outer


def _current() -> Watch | None:
    if is_busy():
        return None
    own = _thread.watch or getattr(threading.current_thread(), "_fxfarm_watch", None)
    return own if own in _watches else next((each for each in tuple(_watches) if each.claims_thread()), None)


def _tell(handler: Handler, *args: Any) -> None:
    if watch := _current():
        unwatched(handler)(watch, *args)


def _path(kind: str, path: Any) -> Thing | None:
    """None for a descriptor, which was seen when it was opened."""
    return Thing(kind, os.fsdecode(path)) if isinstance(path, str | bytes | os.PathLike) else None


def _reading(kind: str) -> Handler:
    def read(watch: Watch, path: Any = None, *_: Any) -> None:
        if thing := _path(kind, os.curdir if path is None else path):
            watch.read(thing)

    return read


def _losing_track(deed: str) -> Handler:
    return lambda watch, *_: watch.lose_track(deed)


def _opened(watch: Watch, path: Any, _: Any, flags: int) -> None:
    if not (file := _path(things.FILE, path)):
        return
    if os.path.basename(os.path.dirname(file.name)) == "__pycache__":
        with contextlib.suppress(ValueError):  # Python loads a module's source by way of this file.
            if flags & os.O_ACCMODE == os.O_RDONLY:
                watch.read(file._replace(name=importlib.util.source_from_cache(file.name)))
            return
    if flags & os.O_EXCL:
        watch.read(file._replace(kind=things.PRESENCE))
        if os.path.lexists(file.name):  # The call will fail.
            return
    is_new = bool(flags & (os.O_TRUNC | os.O_EXCL) or flags & os.O_TMPFILE == os.O_TMPFILE)
    if flags & os.O_ACCMODE != os.O_WRONLY and not is_new:
        watch.read(file)
    if flags & os.O_ACCMODE != os.O_RDONLY and not os.path.isdir(file.name):
        watch.wrote(file, is_whole=is_new)


def _making_folder(watch: Watch, path: Any, *_: Any) -> None:
    """Others may put files into a folder before the next run, unless it is one that no run makes twice."""
    is_scratch = any(frame.f_code is tempfile.mkdtemp.__code__ for frame, _ in traceback.walk_stack(None))
    if is_scratch and (folder := _path(things.FILE, path)):
        watch.wrote(folder, is_whole=True)


def _scanning(watch: Watch, path: Any = None) -> None:
    """Nothing tells when an entry is asked for its status."""
    _reading(things.LISTING)(watch, path)
    folder = _path(things.LISTING, os.curdir if path is None else path)
    if folder and {"scandir", "stat"} <= {name for state in watch.states for name in state.summary.names}:
        for name in sorted(os.listdir(folder.name)) if os.path.isdir(folder.name) else ():
            watch.read(Thing(things.STATUS, os.path.join(folder.name, name)))


def _removing(watch: Watch, path: Any, *_: Any) -> None:
    if file := _path(things.FILE, path):
        watch.wrote(file, is_whole=True)


def _renaming(watch: Watch, old: Any, new: Any, *_: Any) -> None:
    watch.renamed(Thing(things.FILE, os.fsdecode(old)), Thing(things.FILE, os.fsdecode(new)))


def _setting_variable(watch: Watch, name: Any, *_: Any) -> None:
    watch.wrote(Thing(things.VARIABLE, os.fsdecode(name)), is_whole=True)


def _getting_variable(watch: Watch, _: Any, name: Any) -> None:
    if isinstance(name, str | bytes):
        watch.read(Thing(things.VARIABLE, os.fsdecode(name)))


def _listing_variables(watch: Watch, *_: Any) -> None:
    watch.read(Thing(things.VARIABLE_NAMES))


def _getting_all_variables(watch: Watch, *_: Any) -> None:
    _listing_variables(watch)
    for name in os.environ:
        watch.read(Thing(things.VARIABLE, name))


def _finding_symbol(watch: Watch, _: Any, name: Any) -> None:
    if name in ("getenv", "secure_getenv", "environ"):
        _getting_all_variables(watch)


def _opening_database(watch: Watch, name: Any) -> None:
    if (file := _path(things.FILE, name)) and file.name not in ("", ":memory:"):
        path = file.name.removeprefix("file:").partition("?")[0] if file.name.startswith("file:") else file.name
        for suffix in ("", "-wal"):
            watch.read(Thing(things.FILE, path + suffix))


def _asking_status(watch: Watch, path: Any, *_: Any) -> None:
    callers = set()
    frame: Any = sys._getframe()
    while frame and (top := frame.f_globals.get("__name__", "").partition(".")[0]) in _ON_THE_WAY:
        callers |= set() if top == "fxfarm" else {frame.f_code.co_name}
        frame = frame.f_back
    if callers.isdisjoint(_FOLLOW_LINKS):
        _reading(things.STATUS if callers <= _SHOW_STATUS else things.PRESENCE)(watch, path)


def _starting_thread(watch: Watch, thread: Any) -> None:
    if watch.origin():
        thread._fxfarm_watch = watch


_ON_THE_WAY = sys.stdlib_module_names | {"fxfarm"}
_EVENTS: dict[str, Handler] = {
    "open": _opened,
    "os.listdir": _reading(things.LISTING),
    "os.scandir": _scanning,
    "os.chdir": lambda watch, _: watch.changes_directory(),
    "os.mkdir": _making_folder,
    "os.remove": _removing,
    "os.rename": _renaming,
    "os.putenv": _setting_variable,
    "os.unsetenv": _setting_variable,
    "ctypes.dlsym": _finding_symbol,
    "sqlite3.connect": _opening_database,
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.exec", "os.fork", "os.forkpty", "os.posix_spawn"), _losing_track(_PROCESS)
    ),
    **dict.fromkeys(
        ("socket.__new__", "socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "http.client.send"),
        _losing_track(_SOCKET),
    ),
}
_CALLS: tuple[tuple[Any, tuple[str, ...], Handler], ...] = (
    (os._Environ, ("__getitem__",), _getting_variable),
    (os._Environ, ("__iter__", "__len__"), _listing_variables),
    (os._Environ, ("__repr__",), _getting_all_variables),
    (os, ("stat", "lstat"), _asking_status),
    (os, ("access",), _reading(things.PRESENCE)),
    (os, ("readlink",), _reading(things.LINK)),
    (os, ("getcwd", "getcwdb"), lambda watch: watch.read(Thing(things.DIRECTORY))),
    (torch, ("from_file",), _reading(things.FILE)),
    (torch.UntypedStorage, ("from_file",), _reading(things.FILE)),  # As safetensors does.
    (torch._C, ("import_ir_module",), lambda watch, _, path, *rest: _reading(things.FILE)(watch, path)),
    (socket.socket, ("recv", "recv_into", "recvfrom"), _losing_track(_SOCKET)),
    (multiprocessing.process.BaseProcess, ("start",), _losing_track(_PROCESS)),
    (multiprocessing.pool.Pool, ("_check_running",), _losing_track("used a pool of multiprocessing")),
    (ProcessPoolExecutor, ("submit",), _losing_track("used a pool of processes")),
    (queue.Queue, ("put",), lambda watch, *_: watch.queues_work()),
    (threading.Thread, ("start",), _starting_thread),
)


@functools.cache
def _install_audit_hook() -> None:
    """Python cannot remove one, so a process gets it only when it first runs a pass."""

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if _watches and event in _EVENTS:
            _tell(_EVENTS[event], *args)

    skip_code(hook.__code__)  # It also runs inside compiled functions.
    sys.addaudithook(hook)


def _wrap_all() -> None:
    for owner, names, handler in _CALLS:
        for name in names:
            _wrappers.enter_context(replacing(owner, name, functools.partial(_telling_first, handler)))
    _wrappers.enter_context(replacing(ThreadPoolExecutor, "submit", _handing_on_watch))
    _wrappers.enter_context(replacing(builtins, "__import__", _telling_of_import))
    # Through here goes `import_module`, under any name.
    _wrappers.enter_context(replacing(importlib._bootstrap, "_gcd_import", _telling_of_import))


@contextlib.contextmanager
def replacing(owner: Any, name: str, wrap: Callable[[Any], Any]) -> Iterator[None]:
    original, is_inherited = getattr(owner, name), name not in vars(owner)
    setattr(owner, name, functools.wraps(original)(wrap(original)))
    try:
        yield
    finally:
        delattr(owner, name) if is_inherited else setattr(owner, name, original)


def _telling_first(handler: Handler, original: Any) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        _tell(handler, *args, *(kwargs[name] for name in ("path", "filename") if name in kwargs))
        return original(*args, **kwargs)

    return call


def _telling_of_import(original: Any) -> Any:
    def call(name: str, *args: Any, **kwargs: Any) -> Any:
        try:
            module = original(name, *args, **kwargs)
        except ModuleNotFoundError as error:
            _tell(Watch.imported, error.name or name)
            raise
        _tell(Watch.imported, name if name in sys.modules else getattr(module, "__name__", name))
        return module

    return call


def _handing_on_watch(submit: Any) -> Any:
    def call(pool: Any, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        watch = _current()
        return submit(pool, _in_this_thread(watch)(fn) if watch else fn, *args, **kwargs)

    return call
