"""Finds out whether a pre-grad pass looks at the names of inputs, which are in no graph's key.

Nearly every pass compares each node's `target` with some op, so its code cannot tell. While it runs, an input's target
is therefore text that notices what is done with it.
"""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

from torch.fx import Graph, GraphModule, Node

from fxfarm.capture.graph import nodes_of
from fxfarm.capture.identity import digest
from fxfarm.passes.reads.hooks import replacing
from fxfarm.passes.reads.watch import Watch

INPUTS = "names of inputs"
NODES = "names of nodes"

# Dynamo names an input for a local, a global or a size.
_LIKE_A_NAME = re.compile(r"'?([LG]_|s\d)", re.IGNORECASE)
# These read text without calling its methods.
_UNSEEN_READERS = frozenset({"re", "regex", "fnmatch", "fnmatchcase", "join", "dumps"})
_USES = (
    *("__contains__", "__getitem__", "__iter__", "__len__", "__str__", "__repr__", "__format__", "__add__", "__mod__"),
    *("__lt__", "__le__", "__gt__", "__ge__"),
    *(name for name in vars(str) if not name.startswith("_") and name != "maketrans"),
)


def digest_of(what: str, gm: GraphModule) -> str:
    nodes = list(nodes_of(gm))
    names = [node.target for node in nodes if node.op == "placeholder"]
    return digest(*(name.encode() for name in (*names, *(node.name for node in nodes if what == NODES))))


class _Name(str):
    _note: Callable[[str], None]

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):  # The name of a method cannot be that of an input.
            texts = (str.__str__(self), str.__str__(other))
            if _LIKE_A_NAME.match(texts[1]) or not _LIKE_A_NAME.match(texts[0]):
                self._note("match")
        return str.__eq__(self, other)

    def __radd__(self, other: str) -> str:
        return other + str(self)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce_ex__(self, _: object) -> tuple[Any, ...]:
        return str, (str(self),)

    def __hash__(self) -> int:
        self._note("lookup")
        return str.__hash__(self)


def _noting_use(method: Any) -> Any:
    def call(name: _Name, *args: Any, **kwargs: Any) -> Any:
        name._note("text")
        return method(name, *args, **kwargs)

    return call


for _use in _USES:
    setattr(_Name, _use, _noting_use(getattr(str, _use)))


@contextlib.contextmanager
def watching(graph: Graph, watch: Watch) -> Iterator[list[str]]:
    """After the block, the list holds what the pass has read of `INPUTS` and `NODES`."""
    uses: set[str] = set()

    def note(use: str) -> None:
        if use not in uses and (use == "match" or watch.origin()):
            uses.add(use)

    def noting_nodes(show: Any) -> Any:
        def call(shown: Any) -> Any:
            note("nodes")
            return show(shown)

        return call

    inputs = graph.find_nodes(op="placeholder")
    for node in inputs:
        node.target = _Name(node.target)
        node.target._note = note
    found: list[str] = []
    try:
        with replacing(Node, "__repr__", noting_nodes), replacing(Graph, "__str__", noting_nodes):
            yield found
    finally:
        for node in inputs:
            if isinstance(node.target, _Name):
                node.target = str.__str__(node.target)
    if "nodes" in uses:
        found.append(NODES)
    elif uses - {"lookup"} or (uses and _may_hold_names(watch)) or _may_read_unseen(watch):
        found.append(INPUTS)


def _may_hold_names(watch: Watch) -> bool:
    """A set or a dict asks only for the hash of a name that it lacks."""
    texts = (
        text
        for state in watch.states
        for text in (state.value, *state.summary.texts, *(place.key for place in state.summary.places))
    )
    return bool(watch.seen) or not watch.states or any(isinstance(t, str) and _LIKE_A_NAME.match(t) for t in texts)


def _may_read_unseen(watch: Watch) -> bool:
    names = {name for state in watch.states for name in state.summary.names}
    has_pattern = any(isinstance(state.value, re.Pattern) for state in watch.states)
    may_search_text = "placeholder" in names and _may_hold_names(watch)  # As with `node.target in text`.
    return "target" in names and (has_pattern or may_search_text or not names.isdisjoint(_UNSEEN_READERS))
