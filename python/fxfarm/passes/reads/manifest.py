"""All that the passes of one compile have read, in the terms of the protocol's `Manifest`."""

import contextlib
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from torch.fx import Graph, GraphModule

from fxfarm.ir import Struct
from fxfarm.passes import fingerprint, summaries, things
from fxfarm.passes.reads import paths, watch
from fxfarm.passes.reads.watch import MODULE, UNTRACKED, Sighting, Watch, Writes
from fxfarm.passes.selection import Selected
from fxfarm.passes.things import Thing

#: A pass may keep what it read, as `functools.cache` does, and then its later runs depend on that too. So each read is
#: remembered: by the function that made it, or else by the identity of the pass, which is kept alive.
_remembered: dict[types.CodeType | int, dict[Thing, Sighting]] = {}
_kept_alive: dict[int, Any] = {}


class Read(NamedTuple):
    stage: str
    pass_name: str
    what: str


class Manifest:
    def __init__(self, passes: Sequence[Selected]) -> None:
        self._homes: dict[tuple[str, str], summaries.Home] = {
            (each.stage, each.name): summaries.home_of(each.source.fn) for each in passes
        }
        #: The digests of what the passes found, in order.
        self.found: dict[Read, str] = {}
        #: The same for what the cache asked about.
        self._checked: dict[Read, str] = {}
        #: Why `found` may lack something.
        self.incomplete: str | None = None
        self._writes = Writes()

    def encode(self) -> Struct:
        reads = [
            {"stage": read.stage, "pass": read.pass_name, "what": read.what, "digest": digest}
            for read, digest in self.found.items()
        ]
        return {"reads": reads, "incomplete": self.incomplete}

    def check(self, asked: Sequence[Struct], gm: GraphModule) -> list[str]:
        """Answers `CheckReads`. `gm` is Dynamo's graph, before any pass."""
        reads = [Read(each.get("stage", "post_grad"), each.get("pass", ""), each.get("what", "")) for each in asked]
        for read in reads:
            self._checked[read] = self.found.get(read) or self._digest_now(read) or _digest_of_names(read.what, gm)
        return [self._checked[read] for read in reads]

    def check_again(self, read: Read) -> str | None:
        """For a frame that is stored with what its passes have read."""
        if (digest := self._digest_now(read)) is not None:
            self._checked[read] = digest
        return digest

    def known(self) -> dict[Read, str]:
        """What the passes have found outside the graph, or would have."""
        return {read: digest for read, digest in (self._checked | self.found).items() if _thing_of(read.what)}

    def read_of_graph(self) -> Read | None:
        """One of the graph's names, which nothing can check without the graph."""
        return next((read for read in self._checked | self.found if not _thing_of(read.what)), None)

    def test_for_later(self) -> Callable[[], bool] | None:
        """Whether the passes would still find the same. None if they depend on nothing."""
        known = self.known()
        return (lambda: all(self._digest_now(read) == digest for read, digest in known.items())) if known else None

    def _digest_now(self, read: Read) -> str | None:
        thing, home = _thing_of(read.what), self._homes.get((read.stage, read.pass_name))
        if thing is None or home is None:
            return None
        name = paths.resolve(thing.name, home) if thing.kind in things.PATHS else paths.unescape(thing.name)
        return watch.find(Thing(thing.kind, name), home).digest

    @contextlib.contextmanager
    def recording(self, each: Selected, names_in: tuple[Graph, GraphModule] | None = None) -> Iterator[None]:
        """Around a run of the pass. `names_in` is the graph whose names it may read, and the original of the whole."""
        from fxfarm.passes.reads import hooks, names  # Late, since a hit needs neither.

        fn = each.source.fn
        run = Watch(summaries.home_of(fn), fingerprint.states_reached_by(fn) if each.fingerprint else [], self._writes)
        may_keep_values = not run.states or fingerprint.has_pins(run.states)
        try:
            with hooks.watching(run), contextlib.ExitStack() as stack:
                used = stack.enter_context(names.watching(names_in[0], run)) if names_in else []
                yield
        finally:
            inherited = _exchange_memories(run, fn, may_keep_values)
        self._add(each, run, run.seen | inherited)
        for what in used:
            self.found[Read(each.stage, each.name, what)] = _digest_of_names(what, names_in and names_in[1])

    def _add(self, each: Selected, run: Watch, seen: dict[Thing, Sighting]) -> None:
        namer = paths.Namer(run.home, run.states, any(sighting.finding.spells_path for sighting in seen.values()))
        for thing, sighting in seen.items():
            if self.incomplete:  # What led up to it is enough to tell when it happens again.
                return
            if thing.kind == UNTRACKED:
                self.incomplete = f"the {each.stage} pass {each.name} {thing.name}"
                return
            for name in namer.names_of(thing.name) if thing.kind in things.PATHS else [paths.escape(thing.name)]:
                read, digest = (
                    Read(each.stage, each.name, f"{thing.kind} {name}" if name else thing.kind),
                    sighting.finding.digest,
                )
                if self.found.setdefault(read, digest) != digest and not self._writes.has_changed(thing):
                    self.incomplete = f"the {each.stage} pass {each.name} read the {read.what}, which changed meanwhile"


def _exchange_memories(run: Watch, fn: Any, may_keep_values: bool) -> dict[Thing, Sighting]:
    """Remembers what the run has read, and returns what earlier ones read that it may have used without reading."""
    owner = getattr(fn, "__self__", fn)
    inherited = {}
    keys: list[types.CodeType | int] = [id(owner), *sorted(run.codes & _remembered.keys(), key=_position)]
    for key in keys:
        memory = _remembered.get(key, {})
        for thing, sighting in list(memory.items()):
            is_kept = may_keep_values or sighting.by_library
            if thing in run.seen or not (is_kept or _still_holds(thing, sighting, run.home)):
                del memory[thing]
            else:
                inherited[thing] = sighting
    for thing, sighting in run.seen.items():
        _remembered.setdefault(sighting.code or id(_kept_alive.setdefault(id(owner), owner)), {})[thing] = sighting
    return inherited


def _still_holds(thing: Thing, sighting: Sighting, home: summaries.Home) -> bool:
    return thing.kind != UNTRACKED and watch.find(thing, home) == sighting.finding


def _position(code: Any) -> tuple[str, int]:
    return code.co_qualname, code.co_firstlineno


def _thing_of(what: str) -> Thing | None:
    """With its name still escaped."""
    kind = next((kind for kind in (*things.KINDS, MODULE) if f"{what} ".startswith(f"{kind} ")), None)
    return Thing(kind, what[len(kind) + 1 :]) if kind else None


def _digest_of_names(what: str, gm: Any) -> str:
    from fxfarm.passes.reads import names

    return names.digest_of(what, gm)
