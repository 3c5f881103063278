"""A portable fingerprint of a pass, which keeps a UUID that hides state from giving a stale hit.

A counter or log that the pass itself updates must not cause a miss. So the state is compared around each run, and a
place that changed is pinned: as long as it holds what the run left there, it reads as it did before.
"""

import collections
import contextlib
import socket
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from fxfarm.capture.identity import short_digest
from fxfarm.errors import UsageError
from fxfarm.passes.summaries import ANY_DICT, Home, Place, Summary, describe, home_of

# Deeper than this, `explain` names the enclosing field.
_NAMED_DEPTH = 4
# Well inside Python's recursion limit.
_MAX_DEPTH = 64

#: What a pass may read of Dynamo's nodes, though it is not part of a graph's key: `node.name`, and keys of `node.meta`.
_LABELS = ("name", "nn_module_stack", "source_fn_stack", "stack_trace")
#: Other ways to the names of nodes and inputs.
_SHOW_NAMES = frozenset({"code", "python_code", "format_node", "print_readable", "grapharg", "_dynamo_source"})
#: What tells the processes of a job apart, by the names with which code asks for it.
_FACTS: dict[str, Callable[[], object]] = {
    "get_rank": lambda: torch.distributed.get_rank() if _is_distributed() else None,
    "get_world_size": lambda: torch.distributed.get_world_size() if _is_distributed() else None,
    "gethostname": socket.gethostname,
    "argv": lambda: sys.argv[1:],
}
#: Lists those that the pass's code names.
LABELS_FIELD = "labels of nodes"


class State(NamedTuple):
    value: Any
    digest: str
    summary: Summary
    parts: dict[str, tuple[Place, "State | None"]]


class Pin(NamedTuple):
    place: Place
    left: str | None
    before: State | None


#: By the identity of a place's owner, which the pin keeps alive, and then by its key.
_pins: dict[int, dict[str, Pin]] = {}


class _Walk:
    def __init__(self, fn: Any, home: Home | None = None) -> None:
        self.home = home or home_of(fn)
        self.states: dict[tuple[int, frozenset[str] | None], State] = {}

    def state(self, value: Any, names: frozenset[str] | None = None, depth: int = 0) -> State:
        if (id(value), names) in self.states:
            return self.states[id(value), names]
        summary = describe(value, names, self.home) if depth < _MAX_DEPTH else Summary("too deep")
        state = State(value, summary.text, summary, {})
        if not summary.places and id(summary.container) not in _pins:
            return state
        self.states[id(value), names] = state._replace(digest="cycle")
        for place in summary.places:
            state.parts[place.label] = (place, self.state(place.value, place.names, depth + 1))
        self.apply_pins(state)
        present = sorted((label, part.digest) for label, (_, part) in state.parts.items() if part)
        if present:
            state = state._replace(digest=short_digest(repr((summary.text, present))))
        self.states[id(value), names] = state
        return state

    @staticmethod
    def apply_pins(state: State) -> None:
        removed = [pin for pin in _pins.get(id(state.summary.container), {}).values() if pin.left is None]
        for label, (place, part) in state.parts.items():
            pin = _pins.get(id(place.owner), {}).get(place.key)
            if pin and part and pin.left == part.digest:
                state.parts[label] = (place, pin.before)
        for pin in removed:
            state.parts.setdefault(pin.place.label, (pin.place, pin.before))


def fields_of(fn: Any) -> dict[str, str]:
    """The fingerprint, by field: "code", "closure factor", "global helper > global FACTOR" and so on."""
    state = _Walk(fn).state(fn)
    fields = dict(_flatten(state, ()))
    reached = _reached(state)
    if orders := _orders_of_dicts(reached):
        fields["order of a dict"] = short_digest(repr(orders))
    names = {name for each in reached for name in each.summary.names}
    fields |= {f"result of {name}": short_digest(repr(_FACTS[name]())) for name in names.intersection(_FACTS)}
    if labels := names.intersection(_LABELS) | ({"name"} if names & _SHOW_NAMES else set()):
        fields[LABELS_FIELD] = " ".join(sorted(labels))
    return dict(sorted(fields.items()))


def _is_distributed() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def _reached(root: State) -> list[State]:
    found, waiting = {}, [root]
    while waiting:
        state = waiting.pop()
        if id(state.parts) not in found:
            found[id(state.parts)] = state
            waiting += [part for _, part in state.parts.values() if part]
    return list(found.values())


def _orders_of_dicts(states: list[State]) -> list[tuple[str, ...]]:
    """Equal dicts are alike, unless code loops over them, as over rules that apply in turn."""
    looped = {name for state in states for name in state.summary.loops}
    orders = set()
    for place, part in (each for state in states for each in state.parts.values()):
        ordered_kind = dict if looped & {place.key, ANY_DICT} else collections.OrderedDict
        if part and isinstance(part.value, ordered_kind):
            orders.add((place.key, *(label for label, (_, item) in part.parts.items() if item)))
    return sorted(orders)


def _flatten(state: State, path: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    name = " > ".join(path) or "code"
    if len(path) == _NAMED_DEPTH or not state.summary.named or state.digest == "cycle":
        yield name, state.digest
        return
    yield name, state.summary.text
    for label, (_, part) in state.parts.items():
        if part:
            yield from _flatten(part, (*path, label))


def states_reached_by(fn: Any) -> list[State]:
    return _reached(_Walk(fn).state(fn))


def has_pins(states: Iterable[State]) -> bool:
    """Whether a pass has left something in them."""
    return any(place.key in _pins.get(id(place.owner), ()) for each in states for place, _ in each.parts.values())


def digest_of_module(module: Any, home: Home) -> str:
    return _Walk(module, home).state(module).digest


def digest_of_data(value: Any, what: str) -> str:
    """A digest of plain data that is the same in every process."""
    state = _Walk(value).state(value)
    if not _is_plain(state):
        raise UsageError(f"{what} must be plain data, such as text, bytes or a tuple of those, and not {value!r}")
    return state.digest


def _is_plain(state: State) -> bool:
    return not state.summary.opaque and all(_is_plain(part) for _, part in state.parts.values() if part)


@contextlib.contextmanager
def pinning_changes(fns: Iterable[Any]) -> Iterator[None]:
    """Pins whatever the block changes of the state that `fns` reach."""
    before = [(fn, _Walk(fn).state(fn)) for fn in fns]
    try:
        yield
    finally:
        for fn, state in before:
            _pin_differences(state, _Walk(fn).state(fn))


def _pin_differences(before: State, after: State) -> None:
    for label in before.parts.keys() | after.parts.keys():
        place, new = after.parts.get(label) or (before.parts[label][0], None)
        _, old = before.parts.get(label, (place, None))
        if (old and old.digest) == (new and new.digest):
            continue
        if old and new and old.value is new.value and old.summary.text == new.summary.text:
            _pin_differences(old, new)
        else:
            _pins.setdefault(id(place.owner), {})[place.key] = Pin(place, new and new.digest, old)
