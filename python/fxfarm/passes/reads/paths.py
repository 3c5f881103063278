"""Names a file that a pass read in a way that finds the right one from another checkout.

A path that the pass made from `__file__` moves with it, and one that is spelled out does not. Nothing says which kind a
path is, so it gets both names unless the pass shows signs of only one.
"""

import os
import pathlib
import sys
import types
from collections.abc import Iterable, Iterator
from urllib.parse import quote, unquote_to_bytes

from fxfarm.passes import summaries
from fxfarm.passes.fingerprint import State
from fxfarm.passes.things import ABSOLUTE_PATH

_HOME = "pass"
# Code that names one of these can find out where it is.
_LOCATORS = frozenset({"__file__", "__path__", "__spec__", "getfile", "getsourcefile", "resources", "get_data"})


def escape(name: str) -> str:
    """Readable, and reversible for any bytes."""
    return "".join(c if c.isprintable() and c not in "%<>" else quote(os.fsencode(c)) for c in name)


def unescape(text: str) -> str:
    return os.fsdecode(unquote_to_bytes(text))


class Namer:
    def __init__(self, home: summaries.Home, states: list[State], has_read_a_path: bool) -> None:
        self._home = home
        self._anchors = set(_anchors(states, home))
        self._spells_path = has_read_a_path or any(map(_holds_path, _keyed_texts(states, home)))
        if any(state.value is sys for state in states):  # `sys.argv` and `sys.path` hold paths of both kinds.
            self._anchors.add(_HOME)
            self._spells_path = True

    def names_of(self, path: str) -> list[str]:
        """Such as "/etc/rules.json", "rules.json" and "<pass>/../rules.json"."""
        if not os.path.isabs(path):
            return [escape(path)]
        anchors = self._anchors or (() if self._spells_path else (_HOME,))
        ways = ((anchor, _way_to(path, _folder_of(anchor, self._home))) for anchor in sorted(anchors))
        relative = [f"<{escape(anchor)}>/{escape(way)}" for anchor, way in ways if way]
        return relative if relative and self._anchors and not self._spells_path else [escape(path), *relative]


def resolve(name: str, home: summaries.Home) -> str:
    if not name.startswith("<"):
        return unescape(name)
    anchor, _, rest = name[1:].partition(">")
    folder = _folder_of(unescape(anchor), home)
    return folder + unescape(rest) if folder else ""


def _way_to(path: str, folder: str | None) -> str | None:
    if not folder or os.path.commonpath((path, folder)) == os.sep:
        return None
    return path.removeprefix(folder + os.sep) if path.startswith(folder + os.sep) else os.path.relpath(path, folder)


def _folder_of(anchor: str, home: summaries.Home) -> str | None:
    if anchor == _HOME:
        return str(home.folder) if home.folder else None
    file = getattr(sys.modules.get(anchor), "__file__", None)
    return file and os.path.dirname(os.path.abspath(file))


def _anchors(states: list[State], home: summaries.Home) -> Iterator[str]:
    """The modules whose place the pass may know."""
    if any(summaries.moves_with(state.value, home) for state in states):
        yield _HOME
    modules = [each.value.__globals__.get("__name__", "") for each in states if _LOCATORS & each.summary.names]
    if modules:  # It may ask another module for its place.
        modules += [
            each.value.__name__ for each in states if isinstance(each.value, types.ModuleType) and each.summary.whole
        ]
    yield from (_HOME if module.partition(".")[0] == home.package else module for module in modules)


def _keyed_texts(states: Iterable[State], home: summaries.Home) -> Iterator[str]:
    for state in states:
        yield from state.summary.texts
        if isinstance(state.value, str | pathlib.PurePath) and not summaries.moves_with(state.value, home):
            yield str(state.value)


def _holds_path(text: str) -> bool:
    return ABSOLUTE_PATH.search(text.encode(errors="replace")) is not None
