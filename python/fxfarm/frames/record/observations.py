"""All that a trace has read, as a table of places. Reading them again tells whether the trace holds here."""

import builtins
import re
import types
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fxfarm.frames.record import constants
from fxfarm.frames.record.checks import CHECKS, Context
from fxfarm.frames.record.steps import STEPS
from fxfarm.frames.record.texts import ATOMS, digest, storable

#: The places that each table starts from.
LOCALS, GLOBALS, BUILTINS, CODE = ROOTS = range(4)
#: How much of the object at a place counts.
NOTHING, CLASS, VALUE = range(3)
#: Stands for a global that the process does not have, and for all that it would lead to.
LACKING: Any = object()
#: Whether two of these are one object says nothing.
WITHOUT_IDENTITY = ATOMS | {tuple, frozenset, slice, types.CodeType}

#: The place that it is reached from, the step, its key, how much counts, and the checks with their arguments.
Row = Sequence[Any]

_TAKE = {name: step.take for name, step in STEPS.items()}
_ASK = {name: check.ask for name, check in CHECKS.items()}
_ATTRIBUTE = re.compile(r"\.__dict__(?:\['_(?:modules|parameters|buffers)'\])?\['([^']*)'\]")


class Frame(NamedTuple):
    code: types.CodeType
    globals: dict[str, Any]
    locals: dict[str, Any]
    builtins: dict[str, Any] = vars(builtins)
    closure: Any = ()

    def roots(self) -> list[Any]:
        return [self.locals, self.globals, self.builtins, self.code]


class Difference(NamedTuple):
    words: str
    #: Equal in all processes that differ from the record in the same way.
    digest: str
    #: How many findings were as expected.
    position: int


class Observations:
    """Reads in the order of the trace, and no further than the first difference. So it touches what a trace would."""

    def __init__(self, rows: Sequence[Row], words: Sequence[int], frame: Frame, may_lack_globals: bool = False) -> None:
        """What a server lacks cannot have changed there."""
        self._rows, self._may_lack_globals = rows, may_lack_globals
        self.values = frame.roots()
        self.context = Context(words, self.values, frame.closure)
        self._check: Sequence[Any] | None = None
        self._place = 0
        #: Objects for places that are lacking, which the process has elsewhere.
        self._supplied: dict[int, Any] = {}

    def findings(self, found: Sequence[Any] = ()) -> Iterator[str | int]:
        """A number says that the object is the one at that place. `found` has all objects, if they are known."""
        values, context, texts = self.values, self.context, self.context.texts
        firsts = {id(value): place for place, value in reversed(list(enumerate(values)))}
        for place, (parent, step, key, extent, checks) in enumerate(self._rows):
            self._place, self._check = place, None
            if self._may_lack_globals and self._lacks(place, parent, step, key):
                values.append(LACKING)
                yield from [LACKING] * (bool(extent) + len(checks))
                continue
            if place >= len(ROOTS):
                if found or place in self._supplied:
                    value = (found or self._supplied)[place]
                else:
                    value = _TAKE[step](values[parent], constants.decode(key) if type(key) is list else key)
                values.append(value)
                cls = type(value)
                first = place if cls in WITHOUT_IDENTITY else firsts.setdefault(id(value), place)
                if extent and first != place:
                    yield first
                elif extent:
                    yield storable(texts.of(value) if extent == VALUE else texts.class_name(cls))
            for self._check in checks:
                name, argument = self._check
                yield storable(_ASK[name](context, values[place], constants.decode(argument)))

    def _lacks(self, place: int, parent: int, step: str, key: Any) -> bool:
        if place in ROOTS or place in self._supplied:
            return False
        return self.values[parent] is LACKING or (
            (parent, step) == (GLOBALS, "item") and key not in self.values[parent]
        )

    def first_difference(self, expected: Sequence[str | int]) -> Difference | None:
        position, found = 0, self.findings()
        try:
            for wanted in expected:
                if (finding := next(found)) != wanted and finding is not LACKING:
                    if isinstance(wanted, int) and self.values[wanted] is LACKING:
                        self._supplied[wanted] = self.values[self._place]
                        del self.values[len(ROOTS) :]
                        return self.first_difference(expected)
                    return self._difference(position, wanted, finding)
                position += 1
            next(found, None)  # Places at the end may have nothing to compare.
        except Exception:
            return self._difference(position, None, None)
        return None

    def _difference(self, position: int, wanted: str | int | None, found: str | int | None) -> Difference:
        subject = self.name_of(self._place, by_its_own=self._check is not None)
        if self._check:
            subject = CHECKS[self._check[0]].template.format(subject, constants.decode(self._check[1]))
        if found is None:
            words = f"{subject} is gone"
        elif isinstance(found, int):
            words = f"{subject} is now the same object as {self.name_of(found)}"
        elif isinstance(wanted, int):
            words = f"{subject} is no longer the same object as {self.name_of(wanted)}"
        elif found.startswith("#") or str(wanted).startswith("#"):
            words = f"{subject} changed"
        else:
            words = f"{subject}: {wanted} -> {found}"
        return Difference(words, digest(f"{position} {found}"), position)

    def name_of(self, place: int, by_its_own: bool = False) -> str:
        """As a user would write it."""
        value = self.values[place] if place < len(self.values) else None
        if by_its_own and isinstance(value, types.FunctionType):
            return f"the function {value.__code__.co_qualname}"
        if by_its_own and isinstance(value, type):
            return f"the class {value.__qualname__}"
        return _ATTRIBUTE.sub(r".\1", self._path(place))

    def _path(self, place: int) -> str:
        if place in ROOTS:
            return ("locals()", "globals()", "builtins", "the frame's code")[place]
        parent, step, key = self._rows[place][:3]
        if step == "item" and parent in ROOTS:
            return str(key)
        owner = self.values[parent]
        if isinstance(owner, type | types.ModuleType | types.FunctionType):
            start = getattr(owner, "__qualname__", None) or owner.__name__
        else:
            start = self._path(parent)
        if step == "value at" and key < len(owner) and isinstance(name := _TAKE["key at"](owner, key), str | int):
            step, key = "item", name
        return STEPS[step].template.format(start, constants.decode(key))
