"""Makes Dynamo compile a frame again when its surroundings change: the Python passes, or the hints around its call.

An epoch is the time between two changes of the set of passes. A frame is guarded on the digest that the passes had when
the epoch began, so going back to an earlier set finds its code in Dynamo's cache. If their state has changed since
then, the digest does not describe the code, and the frame is guarded on the epoch itself. A fresh digest would make
frames invalidate each other for ever once a pass reaches something that keeps changing, such as a step counter.

What the passes have read of variables and files is checked once in each later epoch.
"""

import dataclasses
import functools
import itertools
import operator
import threading
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch._dynamo import convert_frame
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, CallFunctionNoArgsSource
from torch._dynamo.symbolic_convert import tls as translator
from torch._dynamo.utils import ExactWeakKeyDictionary
from torch._guards import _TLS, CompileContext

from fxfarm import releases
from fxfarm.hinting import ambient
from fxfarm.passes import inductor, registry, selection

#: The global under which Dynamo keeps this module for the guards of a frame.
ALIAS = "__import_" + __name__.replace(".", "_dot_")
_WATCHED = (selection.running.get, *inductor.SLOT_READERS)
_read = operator.call


class Epoch(NamedTuple):
    registered: object
    watched: tuple[object, ...]
    digest: str
    name: str


class Surroundings(NamedTuple):
    epoch: Epoch
    #: Of the passes that hold without `options=`.
    digest: str
    #: Of those in `options=`.
    own_passes: str


class _Compile(NamedTuple):
    #: The digest or the epoch.
    guarded_on: str
    #: The digest of the passes in `options=`, which Dynamo tells apart by itself.
    own_passes: str
    reads_hold: Callable[[], bool] | None


class _Thread(threading.local):
    """Inductor's settings are a thread's own."""

    epoch = Epoch(None, (), "", "")


_thread = _Thread()
_epoch_numbers = itertools.count()
#: For each code object, a `_Compile` by Dynamo's id of it, oldest first.
_compiled_with = ExactWeakKeyDictionary()
#: Holds each frame's `reads_hold`, where a guard can name it.
tests_of_reads = types.SimpleNamespace()


def current_epoch(digest_now: Callable[[], str] = selection.current_digest) -> Epoch:
    """Each call of a compiled function runs this. `digest_now` is called only if an epoch begins."""
    compiling = _TLS.__dict__.get("compile_context")
    if compiling is not None and hasattr(compiling, "fxfarm_epoch"):
        return compiling.fxfarm_epoch  # Dynamo is building the guard, for passes that may have changed since.
    epoch = _thread.epoch
    if epoch.registered is not registry.registered or any(map(operator.is_not, map(_read, _WATCHED), epoch.watched)):
        seen = (registry.registered, tuple(map(_read, _WATCHED)))
        epoch = _thread.epoch = Epoch(*seen, digest_now(), f"epoch {next(_epoch_numbers)}")
    return epoch


def passes_and_hints() -> str:
    region = ambient.get()
    return current_epoch().digest + region.text if region else current_epoch().digest


def epoch_and_hints() -> str:
    region = ambient.get()
    return current_epoch().name + region.text if region else current_epoch().name


def surroundings_now(options: Mapping[str, Any]) -> tuple[Surroundings, list[selection.Selected]]:
    """With the passes of a compile. Their fingerprints are most of what they add to a hit, so each is taken once."""
    if inductor.SLOTS.keys().isdisjoint(options):
        choose = functools.cache(lambda: selection.select(options))
        epoch = current_epoch(lambda: selection.digest_of(choose()))
        passes = choose()
        digest = selection.digest_of(passes)
    else:
        epoch, passes, digest = current_epoch(), selection.select(options), selection.current_digest()
    own_passes = selection.digest_of([each for each in passes if each.source.slot in options])
    return Surroundings(epoch, digest, own_passes), passes


def guard_surroundings(surroundings: Surroundings, reads_are_same: Callable[[], bool] | None) -> None:
    """Call it last in the backend, with the surroundings as they were at its start."""
    tx = getattr(translator, "current_tx", None)
    if tx is None or CompileContext.try_get() is None:
        return
    for path in note_compile(tx.f_code, surroundings, reads_are_same):
        function = functools.reduce(AttrSource, path, tx.import_source(__name__))
        install_guard(CallFunctionNoArgsSource(function).make_guard(GuardBuilder.EQUALS_MATCH))


def note_compile(
    code: types.CodeType, surroundings: Surroundings, reads_are_same: Callable[[], bool] | None
) -> list[tuple[str, ...]]:
    """Gives the functions whose results the code must be guarded on, as paths from this module."""
    epoch, digest, own_passes = surroundings
    compiling = CompileContext.get()
    compiling.fxfarm_epoch = epoch
    guard, value = (passes_and_hints, digest) if digest == epoch.digest else (epoch_and_hints, epoch.name)
    paths: list[tuple[str, ...]] = [(guard.__name__,)]
    reads_hold = _once_an_epoch(reads_are_same, epoch) if reads_are_same else None
    if reads_hold:
        name = f"frame_{len(vars(tests_of_reads))}"
        setattr(tests_of_reads, name, reads_hold)
        paths.append(("tests_of_reads", name))
    if code not in _compiled_with:
        _compiled_with[code] = {}
    _compiled_with[code].pop(compiling.compile_id, None)  # Ids start again when Dynamo is reset.
    _compiled_with[code][compiling.compile_id] = _Compile(value, own_passes, reads_hold)
    return paths


def _once_an_epoch(test: Callable[[], bool], first: Epoch) -> Callable[[], bool]:
    @functools.cache
    def holds_in(epoch_name: str) -> bool:
        return epoch_name == first.name or test()

    return lambda: holds_in(current_epoch().name)


def _excusing_other_passes(compute_cache_size: Callable[..., Any]) -> Callable[..., Any]:
    def compute(frame: Any, entries: list[Any], total: int = 0) -> Any:
        compiles = _compiled_with.get(frame.f_code)
        if not compiles:
            return compute_cache_size(frame, entries, total)
        epoch = current_epoch()
        # This call's options are not known here. A frame that keeps recompiling has those of its latest compile.
        own_passes = next(reversed(compiles.values())).own_passes

        def is_alike(other: _Compile | None) -> bool:
            return other is None or (
                other.guarded_on in (epoch.digest, epoch.name)
                and other.own_passes == own_passes
                and (other.reads_hold is None or other.reads_hold())
            )

        counted = [each for each in entries if is_alike(compiles.get(each.compile_id))]
        excused = len(entries) - len(counted)
        size = compute_cache_size(frame, counted, total - excused)
        size.fxfarm_excused = excused
        return size

    return compute


def _discounting_compiles(exceeds_recompile_limit: Callable[..., Any]) -> Callable[..., Any]:
    def exceeds(size: Any, compile_id: Any) -> Any:
        if excused := getattr(size, "fxfarm_excused", 0):
            compile_id = dataclasses.replace(compile_id, frame_compile_id=compile_id.frame_compile_id - excused)
        return exceeds_recompile_limit(size, compile_id)

    return exceeds


def install() -> None:
    """Gives each set of passes its own recompile limit. A frame past the limit would run eagerly, without passes."""
    convert_frame.compute_cache_size = releases.wrap_cache_size(
        convert_frame.compute_cache_size, _excusing_other_passes
    )
    convert_frame.exceeds_recompile_limit = _discounting_compiles(convert_frame.exceeds_recompile_limit)
