"""What must be checked of each object that a trace has met, whether or not Dynamo guards on it."""

import abc
import collections
import contextlib
import contextvars
import enum
import os
import sys
import sysconfig
import threading
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import SUPPORTED_NODES

from fxfarm.errors import UnstorableError
from fxfarm.frames.record.texts import ATOMS, CONTAINERS, MAPPINGS, WRAPPERS
from fxfarm.frames.recording.table import Table
from fxfarm.ir.origins import TORCH_FOLDER

_STANDARD_FOLDER = sysconfig.get_path("stdlib")
_OWN_FOLDER = f"{Path(__file__).parents[2]}{os.sep}"
_ENUMS_OWN = ("_name_", "_value_", "_sort_order_", "_inverted_", "__objclass__")
# Dynamo takes a member of an enum for a constant, and so calls these without tracing them.
_ENUMS_METHODS = ("__str__", "__repr__", "__format__", "_missing_")
_IMMUTABLE_TYPE = 1 << 8
# Functions in a table in a default argument, and no further.
_DEEPEST = 4


def is_of_library(value: Any) -> bool:
    """Of Python, PyTorch or fxfarm, whose builds are in the key."""
    if isinstance(value, types.FunctionType):
        value = value.__code__
    if isinstance(value, types.CodeType):
        file = value.co_filename
        return file.startswith((TORCH_FOLDER, _OWN_FOLDER, "<frozen ")) or (
            file.startswith(_STANDARD_FOLDER) and "-packages" not in file
        )
    owner = value if isinstance(value, type | types.BuiltinFunctionType) else type(value)
    name = value.__name__ if isinstance(value, types.ModuleType) else owner.__module__ or "builtins"
    top = name.partition(".")[0]
    return top in ("torch", "fxfarm") or top in sys.stdlib_module_names


class Objects:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._met: set[int] = set()
        self._opened: set[int] = set()
        self._classes: list[int] = []
        #: By its identity, what each class holds: the class's place and the member's name.
        self._members: dict[int, tuple[int, str]] = {}

    def meet(self, place: int) -> None:
        table, value = self._table, self._table.values[place]
        if place in self._met or type(value) in ATOMS:
            return
        self._met.add(place)
        if isinstance(value, type):
            self._meet_class(place)
        elif isinstance(value, types.MethodType):
            self.meet(table.step(place, "attribute", "__self__"))
        elif isinstance(value, torch.fx.GraphModule):
            raise UnstorableError("it calls an FX graph, whose nodes carry more than its code shows")
        elif not isinstance(value, types.ModuleType):
            self.meet(table.class_of(place))
            if isinstance(value, torch.nn.Module):
                table.check(place, "hooks")
            if _can_have_attributes(value) and not isinstance(value, torch.Tensor):
                table.check(place, "attribute names")
            if isinstance(value, dict) and value is not sys.modules and value is not SUPPORTED_NODES:
                table.check(place, "used keys")
            if isinstance(value, collections.OrderedDict):
                table.check(place, "moved keys")
            if isinstance(value, contextvars.ContextVar):
                table.check(place, "is set")

    def meet_traced(self, place: int) -> None:
        """A function that Dynamo would trace."""
        self.meet(place)
        self._table.check(place, "code")
        self._table.step(place, "attribute", "__globals__")

    def open(self, place: int, depth: int = 0) -> None:
        """Dynamo has no source for it, and so takes what it holds for constant."""
        table, value = self._table, self._table.values[place]
        table.count_value(place)
        if place in self._opened or depth > _DEEPEST:
            return
        self._opened.add(place)
        parts: Iterable[int] = ()
        if isinstance(value, types.FunctionType):
            parts = self._parts_of_function(place, value) if depth == 0 else ()
            if depth:  # It is opened when the trace calls it.
                self._opened.remove(place)
        elif type(value) in WRAPPERS:
            parts = [table.step(place, "attribute", name) for name in WRAPPERS[type(value)]]
        elif isinstance(value, dict):
            parts = [
                table.step(place, "value at", at) for at, item in enumerate(dict.values(value)) if _has_parts(item)
            ]
        elif isinstance(value, tuple | list):
            parts = [table.step(place, "item", at) for at, item in enumerate(value) if _has_parts(item)]
        elif isinstance(value, enum.Enum):
            parts = [table.step(place, "attribute", name) for name in vars(value) if name not in _ENUMS_OWN]
        for part in parts:
            self.open(part, depth + 1)

    def _parts_of_function(self, place: int, function: types.FunctionType) -> list[int]:
        table = self._table
        parts = [table.step(place, "attribute", name) for name in ("__defaults__", "__kwdefaults__")]
        for index in range(len(function.__closure__ or ())):
            cell = table.step(table.step(place, "attribute", "__closure__"), "item", index)
            with contextlib.suppress(ValueError):  # The cell is empty.
                parts.append(table.step(cell, "attribute", "cell_contents"))
        names = [name for name in vars(function) if "dynamo" not in name]
        return parts + [table.step(table.step(place, "attributes"), "item", name) for name in names]

    def find(self, value: Any) -> int | None:
        """Among what the trace has read, and the members of its classes."""
        table = self._table
        if table.find(value) is None and id(value) in self._members:
            cls, name = self._members[id(value)]
            member = table.step(table.step(cls, "members"), "item", name)
            if table.values[member] is not value:
                self.open(member)
        return table.find(value)

    def meet_registry(self, place: int) -> None:
        """`isinstance` asks an abstract class, with which any other may have been registered. Call it last."""
        table, abstract = self._table, self._table.values[place]
        tests = (getattr(type(abstract), name) for name in ("__instancecheck__", "__subclasscheck__"))
        if not all(map(is_of_library, tests)):
            raise UnstorableError(f"the class {abstract.__qualname__} has its own test of what is an instance")
        if isinstance(abstract, abc.ABCMeta):
            # Asking costs a walk through all that derives from it, and no module is a mapping or a number.
            skipped = (torch.nn.Module, torch.Tensor) if is_of_library(abstract) else ()
            classes = tuple(each for each in self._classes if not issubclass(table.values[each], skipped))
            table.check(max(self._classes), "subclasses", (place, classes))

    def _meet_class(self, place: int) -> None:
        table, cls = self._table, self._table.values[place]
        self._classes.append(place)
        if cls.__flags__ & _IMMUTABLE_TYPE:
            return
        table.check(place, "members")
        for name, member in vars(cls).items():
            for held in _held_by(member):
                self._members.setdefault(id(held), (place, name))
        for base in table.bases(place):
            self.meet(base)
        self.meet(table.class_of(place))
        for name in _ENUMS_METHODS if issubclass(cls, enum.Enum) and not is_of_library(cls) else ():
            if name in vars(cls):
                self._meet_called(table.step(table.step(place, "members"), "item", name))

    def _meet_called(self, place: int) -> None:
        """A function that runs for real. All globals that it names count."""
        table, function = self._table, self._table.values[place]
        if isinstance(function, classmethod | staticmethod):
            return self._meet_called(table.step(place, "attribute", "__func__"))
        if not isinstance(function, types.FunctionType) or is_of_library(function) or table.has_check(place, "code"):
            return None
        self.meet_traced(place)
        self.open(place)
        scope = table.step(place, "attribute", "__globals__")
        for name in function.__code__.co_names:
            if name in function.__globals__:
                self.open(found := table.step(scope, "item", name))
                self._meet_called(found)
        return None


def _can_have_attributes(value: Any) -> bool:
    return bool(type(value).__dictoffset__) or isinstance(value, threading.local) or hasattr(type(value), "__slots__")


def _has_parts(value: Any) -> bool:
    return type(value) not in ATOMS


def _held_by(value: Any, depth: int = 0) -> Iterable[Any]:
    if _has_parts(value) and depth < _DEEPEST:
        yield value
        if type(value) in WRAPPERS:
            parts = [getattr(value, name) for name in WRAPPERS[type(value)]]
        else:
            parts = list(value.values() if isinstance(value, MAPPINGS) else value) if type(value) in CONTAINERS else []
        for part in parts:
            yield from _held_by(part, depth + 1)
