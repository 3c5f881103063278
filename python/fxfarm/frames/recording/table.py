"""Builds the table of places: where each object of a trace is found, and what is checked there."""

import types
from collections.abc import Iterator
from typing import Any

import torch

from fxfarm.errors import UnstorableError
from fxfarm.frames.record import constants
from fxfarm.frames.record.checks import CHECKS
from fxfarm.frames.record.observations import (
    BUILTINS,
    CLASS,
    CODE,
    GLOBALS,
    LOCALS,
    NOTHING,
    ROOTS,
    VALUE,
    WITHOUT_IDENTITY,
    Frame,
)
from fxfarm.frames.record.steps import STEPS
from fxfarm.frames.record.texts import ATOMS, CONTAINERS
from fxfarm.frames.recording import known, sources

_ABSENT = object()
_SLOTS = (types.GetSetDescriptorType, types.MemberDescriptorType)
_CHECK_ORDER = {name: position for position, name in enumerate(CHECKS)}


class NotOutsideError(Exception):
    """The source names something that the trace has made, or that only a call of the user's code would give."""


class Table:
    """An object has one first place. Any other way to it only says that it leads to the same object."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.values = frame.roots()
        self._ways: list[tuple[int, str, Any]] = [(0, "", None)] * len(ROOTS)
        self._extents = [NOTHING] * len(ROOTS)
        self._checks: dict[int, dict[tuple[str, str], Any]] = {}
        self._places: dict[tuple[int, str, Any], int] = {}
        self._firsts = {id(value): place for place, value in reversed(list(enumerate(self.values)))}
        self._of_sources: dict[tuple[Any, bool], int] = {}
        self._code_owners = {CODE: None}
        #: The globals that Dynamo has installed. They may be gone from an attempt that failed.
        self.installed: dict[str, Any] = {}
        #: The modules that it has imported, by the names of their globals.
        self.imports: dict[str, str] = {}

    def rows(self) -> list[list[Any]]:
        rows = []
        for place, (parent, step, key) in enumerate(self._ways):
            checks = sorted(self._checks.get(place, {}).items(), key=lambda check: _CHECK_ORDER[check[0][0]])
            rows.append(
                [
                    parent,
                    step,
                    constants.encode(key),
                    self._extents[place],
                    [(name, data) for (name, _), data in checks],
                ]
            )
        return rows

    def step(self, parent: int, step: str, key: Any = None, value: Any = _ABSENT) -> int:
        """With the `value` that it leads to, the step is not taken here."""
        way = (parent, step, key if type(key) is str or key is None else repr(key))
        if way not in self._places:
            value = STEPS[step].take(self.values[parent], key) if value is _ABSENT else value
            place = len(self.values)
            self.values.append(value)
            self._ways.append((parent, step, key))
            self._extents.append(CLASS if type(value) in ATOMS or isinstance(value, CONTAINERS) else VALUE)
            has_identity = type(value) not in WITHOUT_IDENTITY
            self._places[way] = self._firsts.setdefault(id(value), place) if has_identity else place
        return self._places[way]

    def count_value(self, place: int) -> None:
        """Of data, only the class counts by default."""
        if place not in ROOTS:
            self._extents[place] = VALUE

    def check(self, place: int, name: str, argument: Any = None) -> None:
        self._checks.setdefault(place, {})[name, repr(argument)] = constants.encode(argument)
        if name == "code":
            self._code_owners[place] = None

    def has_check(self, place: int, name: str) -> bool:
        return any(each == name for each, _ in self._checks.get(place, ()))

    def find(self, value: Any) -> int | None:
        return self._firsts.get(id(value))

    def place_of(self, value: Any) -> int:
        """For what the record must name. Functions and classes that the trace has not read go by their names."""
        if (place := self.find(value)) is not None:
            return place
        if isinstance(value, types.CodeType):
            return self._find_code(value)
        if isinstance(value, types.ModuleType):
            return self.step(GLOBALS, "module", value.__name__)
        module, _, path = constants.importable_name(value).partition(":")
        place = self.step(GLOBALS, "module", module)
        for name in path.split("."):
            place = self.step(place, "attribute", name)
        return place

    def locate(self, source: Any, may_call: bool = False) -> int:
        """Unless `may_call` is set, it runs no property and no `__getattr__` of the user's."""
        key = (source, may_call)
        if key not in self._of_sources:
            self._of_sources[key] = self._follow(source, may_call)
        return self._of_sources[key]

    def is_dynamos(self, name: str) -> bool:
        """Whether it has made this global."""
        return name.startswith(("__import_", "__builtins_dict__")) or name in self.installed

    def global_named(self, name: str) -> int:
        if name.startswith("__import_"):
            return self.step(GLOBALS, "module", self.imports.get(name) or self.frame.globals[name].__name__)
        if name.startswith("__builtins_dict__"):
            return BUILTINS
        if name in self.installed:
            return self.place_of(self.installed[name])
        return self.step(GLOBALS, "item", name)

    def _follow(self, source: Any, may_call: bool) -> int:
        kind = type(source).__name__
        if kind in known.INNER_SOURCES:
            raise NotOutsideError
        if kind == "LocalSource":
            return self.step(LOCALS, "item", source.local_name)
        if kind == "GlobalSource":
            return self.global_named(source.global_name)
        if kind == "GlobalWeakRefSource":
            return self.place_of(self.installed[source.global_name]())
        if kind == "ImportSource":
            return self.step(GLOBALS, "module", source.module_name)
        steps = sources.steps_of(source)
        place = self.locate(source.base, may_call)
        for step, key in steps:
            is_attribute = step in ("attribute", "own attribute") and not may_call
            place = self._attribute(place, key) if is_attribute else self.step(place, step, key)
        return place

    def _attribute(self, place: int, name: str) -> int:
        """Takes the way that Dynamo's guards take. A method gives its function, which the class holds."""
        owner = self.values[place]
        if name == "__dict__" and not isinstance(owner, type):
            return self.step(place, "attributes")
        if isinstance(owner, types.ModuleType | types.MethodType):
            return self.step(place, "attribute", name)
        member = next((vars(base)[name] for base in type(owner).__mro__ if name in vars(base)), _ABSENT)
        if isinstance(member, _SLOTS) or type(member).__name__ == "_tuplegetter":
            return self.step(place, "attribute", name)
        if isinstance(owner, type):
            return self._member(place, name)
        if hasattr(type(member), "__set__"):
            raise NotOutsideError
        attributes = object.__getattribute__(owner, "__dict__") if type(owner).__dictoffset__ else {}
        if name in attributes:
            return self.step(self.step(place, "attributes"), "item", name)
        if member is not _ABSENT:
            return self._member(self.class_of(place), name)
        for kind in ("_parameters", "_buffers", "_modules") if isinstance(owner, torch.nn.Module) else ():
            if name in attributes[kind]:
                return self.step(self.step(self.step(place, "attributes"), "item", kind), "item", name)
        raise NotOutsideError

    def class_of(self, place: int) -> int:
        found = self.find(type(self.values[place]))
        return self.step(place, "type") if found is None else found

    def bases(self, place: int) -> Iterator[int]:
        """With the class itself, whose check names them all."""
        for index, base in enumerate(self.values[place].__mro__):
            found = self.find(base)
            yield self.step(self.step(place, "attribute", "__mro__"), "item", index) if found is None else found

    def _member(self, place: int, name: str) -> int:
        for base in self.bases(place):
            if name in vars(self.values[base]):
                return self.step(self.step(base, "members"), "item", name)
        raise NotOutsideError

    def codes(self) -> Iterator[tuple[int, tuple[int, ...], types.CodeType]]:
        """Each that is checked, after the place of its function and the indices of the constants that lead to it."""

        def within(place: int, path: tuple[int, ...], code: types.CodeType) -> Iterator[Any]:
            yield place, path, code
            for index, constant in enumerate(code.co_consts):
                if isinstance(constant, types.CodeType):
                    yield from within(place, (*path, index), constant)

        for place in list(self._code_owners):
            yield from within(place, (), getattr(self.values[place], "__code__", self.values[place]))

    def _find_code(self, wanted: types.CodeType) -> int:
        for place, path, code in self.codes():
            if code is wanted:
                place = place if place == CODE else self.step(place, "attribute", "__code__")
                for index in path:
                    place = self.step(self.step(place, "attribute", "co_consts"), "item", index)
                self._firsts[id(wanted)] = place
                return place
        raise UnstorableError(f"it uses the code of {wanted.co_qualname}, which another process could not find")
