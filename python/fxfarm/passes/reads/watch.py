"""What one run of a pass has read. `hooks` tells it of each access, and the stack says whether that is the pass's."""

import functools
import importlib.util
import os
import re
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from fxfarm.ir.origins import TORCH_FOLDER
from fxfarm.passes import fingerprint, summaries, things
from fxfarm.passes.things import Finding, Thing

#: One that the pass imports and its fingerprint does not reach. Of an installed package only the presence counts.
MODULE = "module"
#: Its name says what the pass did, after which nobody can tell what it has read.
UNTRACKED = "untracked"

# What these read is for diagnostics or scratch files, and differs between hosts.
_INCIDENTAL_MODULES = frozenset({"linecache", "inspect", "traceback", "warnings", "logging", "tempfile"})
_INCIDENTAL_FUNCTIONS = frozenset({"_find_and_load", "_find_spec", "makedirs", "mkdir"})
# Their builds are in the key. PyTorch's public modules read on the caller's behalf, as `torch.load` does.
_MACHINERY = re.compile(r"torch\.(_|fx\b|utils\._|library\b)|fxfarm\.(?!capture\.identity)")
_OWN_PACKAGE = __name__.rpartition(".")[0]
_CALLER_OF_PASSES = "fxfarm.passes.running.stages"


class Sighting(NamedTuple):
    finding: Finding
    #: The innermost of the pass's functions that led to it.
    code: types.CodeType | None
    #: Whether a library read it, which may keep the value where no fingerprint looks.
    by_library: bool


class _Origin(NamedTuple):
    code: types.CodeType | None
    by_library: bool


class Writes:
    """What a job's passes have changed themselves."""

    def __init__(self) -> None:
        #: Variables and paths whose whole value a pass has set, so that reading them tells it nothing.
        self.made: set[Thing] = set()
        self.amended: set[Thing] = set()

    def has_made(self, place: Thing) -> bool:
        while place not in self.made:
            if place.kind != things.FILE or (parent := os.path.dirname(place.name)) == place.name:
                return False
            place = Thing(things.FILE, parent)
        return True

    def has_changed(self, thing: Thing) -> bool:
        return self.has_made(_place_of(thing)) or _place_of(thing) in self.amended


class _Thread(threading.local):
    #: Set while the watch itself reads.
    is_busy = False


_thread = _Thread()


def unwatched(function: Any) -> Any:
    """Keeps the hooks from seeing what `function` reads."""

    @functools.wraps(function)
    def run(*args: Any) -> Any:
        was_busy, _thread.is_busy = _thread.is_busy, True
        try:
            return function(*args)
        finally:
            _thread.is_busy = was_busy

    return run


def is_busy() -> bool:
    return _thread.is_busy


@unwatched
def find(thing: Thing, home: summaries.Home) -> Finding:
    if thing.kind != MODULE:
        return things.find(thing)
    if module := summaries.import_users(thing.name, None, home):
        return Finding(fingerprint.digest_of_module(module, home), spells_path=True)
    top = thing.name.partition(".")[0]
    return Finding("installed") if top in sys.modules or importlib.util.find_spec(top) else things.ABSENT


class Watch:
    def __init__(self, home: summaries.Home, states: list[fingerprint.State], writes: Writes) -> None:
        self.home = home
        #: What the fingerprint reaches. Empty if the pass has none.
        self.states = states
        functions = (each.value for each in states if isinstance(each.value, types.FunctionType) and each.summary.whole)
        self.codes = {code for fn in functions for code in summaries.with_inner_code(fn.__code__)}
        #: In the order of the first sight.
        self.seen: dict[Thing, Sighting] = {}
        self._writes = writes
        self._has_moved = False
        self._has_queued_work = False

    def read(self, thing: Thing) -> None:
        if thing.kind in things.PATHS and self._has_moved:
            thing = thing._replace(name=os.path.abspath(thing.name))
        earlier = self.seen.get(thing)
        # A pass that looks for a file again is waiting for it, and goes on as if it had been there.
        is_awaited = earlier is not None and thing.kind == things.PRESENCE and earlier.finding == things.ABSENT
        if (earlier and not is_awaited) or (origin := self.origin()) is None:
            return
        place = _place_of(thing)
        if self._writes.has_made(place) or place.name.startswith(TORCH_FOLDER):
            return
        if place in self._writes.amended:
            if thing.kind in (things.FILE, things.STATUS):
                self.lose_track(f"read the file {thing.name} after adding to it")
            return
        finding = find(thing, self.home)
        if finding == things.STREAM:
            self.lose_track(f"read {thing.name}, which is a pipe or a device")
        else:
            self.seen[thing] = Sighting(finding, *origin)

    def imported(self, name: str) -> None:
        top = name.partition(".")[0]
        if not self.states or top in sys.stdlib_module_names or top in ("torch", "fxfarm"):
            return
        module = sys.modules.get(name)
        is_keyed = module is not None and any(each.value is module for each in self.states)
        if not is_keyed and (origin := self.origin()) and not origin.by_library:
            self.read(Thing(MODULE, name))

    def wrote(self, thing: Thing, is_whole: bool) -> None:
        (self._writes.made if is_whole else self._writes.amended).add(_place_of(thing))

    def renamed(self, old: Thing, new: Thing) -> None:
        self.wrote(new, is_whole=self._writes.has_made(_place_of(old)))

    def changes_directory(self) -> None:
        """Relative paths are checked from where the process is at the lookup."""
        self.read(Thing(things.DIRECTORY))
        self._has_moved = True

    def lose_track(self, deed: str) -> None:
        if origin := self.origin():
            self.seen.setdefault(Thing(UNTRACKED, deed), Sighting(things.ABSENT, *origin))

    @unwatched
    def finish(self) -> None:
        """The pass read a file a moment after its digest was taken, and may have read it again."""
        for thing, sighting in list(self.seen.items()):
            if thing.kind not in (things.FILE, things.VARIABLE) or self._writes.has_changed(thing):
                continue
            if find(thing, self.home) != sighting.finding:
                self.seen[Thing(UNTRACKED, f"read the {thing.kind} {thing.name}, which changed meanwhile")] = sighting

    def queues_work(self) -> None:
        """Any thread may take it."""
        self._has_queued_work |= self.origin() is not None

    def claims_thread(self) -> bool:
        """Whether this thread, which the pass did not start, may be working for it."""
        return self._has_queued_work or any(frame.f_code in self.codes for frame in _frames())

    def origin(self) -> _Origin | None:
        """None if the current access is not the pass's, but that of the machinery which it uses."""
        by_library = False
        for frame in _frames():
            module = frame.f_globals.get("__name__") or ""
            top = module.partition(".")[0]
            is_generated = module not in sys.modules and frame.f_code.co_filename.startswith("<")
            if module.startswith(_OWN_PACKAGE) or is_generated:  # The latter is the business of whoever runs it.
                continue
            if module == _CALLER_OF_PASSES or summaries.is_users(module, self.home):
                break
            if top in _INCIDENTAL_MODULES or frame.f_code.co_name in _INCIDENTAL_FUNCTIONS:
                return None
            if _MACHINERY.match(module):
                if by_library:  # As for the handler of a pattern, from an installed package.
                    break
                return None
            by_library |= top not in sys.stdlib_module_names and top not in ("torch", "fxfarm")
        code = next((frame.f_code for frame in _frames() if frame.f_code in self.codes), None)
        return _Origin(code, by_library)


def _place_of(thing: Thing) -> Thing:
    """The same for all ways to read or write one path."""
    return Thing(things.FILE, os.path.abspath(thing.name)) if thing.kind in things.PATHS else thing


def _frames() -> Iterator[types.FrameType]:
    frame: types.FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back
