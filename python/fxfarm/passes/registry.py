"""The passes that `register_pass` has added to this process."""

import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias, get_args

from fxfarm.errors import UsageError

Stage: TypeAlias = Literal["pre_grad", "joint", "post_grad"]
STAGES: tuple[Stage, ...] = get_args(Stage)


@dataclass(frozen=True, eq=False)
class Pass:
    stage: Stage
    fn: Callable[..., object]
    name: str
    uuid: Any = None
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    fingerprint: bool = True
    #: The setting of Inductor's that it came from.
    slot: str | None = None


#: Replaced and never changed, so a compile keeps the set that it began with.
registered: tuple[Pass, ...] = ()
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class PassHandle:
    """Removes its pass on `remove()`, or at the end of a `with` block."""

    def __init__(self, added: Pass) -> None:
        self._pass = added

    def remove(self) -> None:
        """Compiled functions stop using the pass at their next call. Repeating it is harmless."""
        global registered
        with _lock:
            registered = tuple(other for other in registered if other is not self._pass)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def register_pass(
    stage: Stage,
    fn: Callable[..., object],
    uuid: Any = None,
    name: str | None = None,
    before: str | Iterable[str] | None = None,
    after: str | Iterable[str] | None = None,
    *,
    fingerprint: bool = True,
) -> PassHandle:
    """Runs `fn` on the `torch.fx.Graph` of each compile, also for functions that are compiled already.

    Args:
        stage: "pre_grad" (Dynamo's calls), "joint" (ATen ops, forward and backward in one graph) or "post_grad" (the
            forward and the backward graph, each on its own). The last two also see inference graphs.
        fn: Edits the graph in place.
        uuid: Plain data that changes whenever the pass's behaviour does. The default is `fn.uuid()`. Without one, the
            pass has to run on every compile.
        name: For reports, errors, `before`, `after` and `disable_passes`. The default is the name of `fn`.
        before: Passes of the same stage that this one precedes. Otherwise passes run in the order of registration.
        after: Passes of the same stage that this one follows.
        fingerprint: Whether the code of `fn` and the data that it reaches are in the key, beside the UUID.
    """
    global registered
    if stage not in STAGES:
        raise UsageError(f"unknown stage {stage!r}: use {', '.join(STAGES)}")
    if not callable(fn):
        raise UsageError(f"a pass must be a callable that takes a torch.fx.Graph, and not {fn!r}")
    if name is not None and not (isinstance(name, str) and name):
        raise UsageError(f"the name of a pass must be text, and not {name!r}")
    added = Pass(stage, fn, name or default_name(fn), uuid, _names(before), _names(after), fingerprint)
    with _lock:
        registered = (*registered, added)
    return PassHandle(added)


def default_name(fn: Any) -> str:
    named = getattr(fn, "func", fn)  # functools.partial
    return getattr(named, "__name__", None) or type(named).__name__


def _names(given: Any) -> tuple[str, ...]:
    if given is None:
        return ()
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"`before` and `after` take the names of passes, and not {given!r}")
    return names
