"""The ordered Python passes of one compile, with the identities that stand for them in the key."""

import collections
import contextlib
import contextvars
import itertools
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from torch.fx import GraphModule, Node

from fxfarm import _runtime
from fxfarm.capture.graph import nodes_of
from fxfarm.capture.identity import short_digest
from fxfarm.errors import Error, PassError, UsageError, with_type
from fxfarm.ir import Struct, pack
from fxfarm.passes import fingerprint, inductor, registry
from fxfarm.passes.registry import STAGES, Pass, Stage

#: The passes that are running in this thread. A compile that one of them starts goes without them, or it would not end.
running: contextvars.ContextVar[tuple[Any, ...]] = contextvars.ContextVar("fxfarm_running", default=())

_ADDRESS = re.compile(r" at 0x\w+")
_failures = itertools.count()


@dataclass(frozen=True)
class Selected:
    source: Pass
    #: Unique in its stage.
    name: str
    uuid: str | None
    #: Empty if the pass opts out.
    fingerprint: dict[str, str]

    @property
    def stage(self) -> Stage:
        return self.source.stage

    @property
    def identity(self) -> Struct:
        return {"stage": self.stage, "name": self.name, "uuid": self.uuid}

    def encode(self, gm: GraphModule) -> Struct:
        """The `ClientPass`, for a compile of Dynamo's graph `gm`."""
        fields = {} if self.uuid is None else self.fingerprint
        kinds = fields.get(fingerprint.LABELS_FIELD, "").split()
        # Only the stack trace outlives tracing.
        if kinds := [kind for kind in kinds if self.stage == "pre_grad" or kind == "stack_trace"]:
            fields = fields | {fingerprint.LABELS_FIELD: _digest_of_labels(gm, kinds)}
        return {"identity": self.identity, "fingerprint": fields}


def _digest_of_labels(gm: GraphModule, kinds: list[str]) -> str:
    def label(node: Node, kind: str) -> object:
        if kind == "name":
            return node.target if node.op == "placeholder" else None, node.name
        value = node.meta.get(kind)
        if kind == "nn_module_stack" and value:
            value = list(value.values())  # Its keys are addresses.
        if not isinstance(value, list):
            return value
        return [(path, getattr(owner, "__qualname__", None) or _ADDRESS.sub("", str(owner))) for path, owner in value]

    return short_digest(repr([label(node, kind) for node in nodes_of(gm) for kind in kinds]))


def select(options: Mapping[str, Any]) -> list[Selected]:
    """All passes, by stage and in running order. `options` may replace Inductor's settings."""
    leading = inductor.passes_in(inductor.LEADING_SLOTS, options)
    passes = [*leading, *registry.registered, *inductor.passes_in(inductor.TRAILING_SLOTS, options)]
    selected = []
    for stage in STAGES if passes else ():
        uses: collections.Counter[str] = collections.Counter()
        for each in _ordered([each for each in passes if each.stage == stage]):
            if not any(each.fn is fn for fn in running.get()):
                uses[each.name] += 1
                name = each.name if uses[each.name] == 1 else f"{each.name}#{uses[each.name]}"
                selected.append(Selected(each, name, _uuid_of(each), _fingerprint_of(each)))
    return selected


def without(passes: list[Selected], names: Collection[str]) -> list[Selected]:
    return [each for each in passes if each.name not in names and each.source.name not in names]


def pinning_changes_of(passes: list[Selected]) -> contextlib.AbstractContextManager[None]:
    """A pass may update a log that another reaches too, and so may a function that it inserts, whenever that runs."""
    return fingerprint.pinning_changes(each.source.fn for each in passes if each.fingerprint)


def digest_of(passes: list[Selected]) -> str:
    """Equal for two sets of this process that would compile a graph alike."""
    parts = [(each.stage, each.name, each.uuid or id(each.source.fn), each.fingerprint) for each in passes]
    _kept_alive.update((id(each.source.fn), each.source.fn) for each in passes if each.uuid is None)
    return short_digest(repr(parts)) if parts else "none"


#: Passes that are known only by their addresses, which nothing else may take.
_kept_alive: dict[int, Any] = {}


def current_digest() -> str:
    try:
        return digest_of(select({}))
    except Error:
        return f"invalid {next(_failures)}"  # It matches no code, so the backend is called, and raises the error.


def _ordered(passes: list[Pass]) -> list[Pass]:
    """Keeps the given order, except that a pass pulls in front of itself those that must precede it."""
    names = [each.name for each in passes]
    for each in passes:
        if unknown := [name for name in (*each.after, *each.before) if name not in names]:
            raise UsageError(
                f"pass '{each.name}' is ordered against '{unknown[0]}', which is unknown: "
                f"the {each.stage} passes are {', '.join(names)}"
            )
    places = [{"name": each.name, "before": each.before, "after": each.after} for each in passes]
    order, cycle = _runtime.order_passes(pack(places))
    if cycle:
        path = " -> ".join(names[index] for index in cycle)
        raise UsageError(f"the order of the {passes[0].stage} passes has a cycle: {path}")
    return [passes[index] for index in order]


def _uuid_of(each: Pass) -> str | None:
    uuid = each.uuid
    if uuid is None:
        uuid = getattr(each.fn, "uuid", None)
        try:
            uuid = uuid() if callable(uuid) else uuid
        except Exception as error:
            raise PassError(f"uuid() of pass '{each.name}' raised {with_type(error)}") from error
    if uuid is None or (isinstance(uuid, str) and uuid and uuid.isprintable()):
        return uuid
    return f"{type(uuid).__name__}:{fingerprint.digest_of_data(uuid, f'the UUID of pass {each.name!r}')}"


def _fingerprint_of(each: Pass) -> dict[str, str]:
    wanted = each.fingerprint and getattr(each.fn, "fingerprint", True) is not False
    try:
        return fingerprint.fields_of(each.fn) if wanted else {}
    except Exception as error:
        cause = with_type(error)
        raise PassError(f"cannot read the state of pass '{each.name}' ({cause}): give it fingerprint=False") from error
