"""Python's objects as text that is the same in every process where they mean the same."""

import collections
import dataclasses
import dis
import enum
import functools
import hashlib
import re
import types
from typing import Any

import torch
from torch._dynamo import trace_rules

#: Their `repr` says all about them.
ATOMS = frozenset(
    {
        *(type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented)),
        *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size),
    }
)
SEQUENCES: tuple[type[Any], ...] = (tuple, list, collections.deque, type({}.keys()))
SETS = (set, frozenset)
MAPPINGS = (dict, types.MappingProxyType)
CONTAINERS: tuple[type[Any], ...] = (*SEQUENCES, *SETS, *MAPPINGS)
#: What calls another object, with the attributes that hold it.
WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    functools.partial: ("func",),
    functools.partialmethod: ("func", "args", "keywords"),
    type(functools.cache(len)): ("__wrapped__",),
    dataclasses.Field: ("name", "default", "default_factory", "init", "kw_only", "compare"),
    slice: ("start", "stop", "step"),
    re.Pattern: ("pattern", "flags"),
    re.Match: ("re", "string", "regs"),
}
_BUILT_IN = (
    *(types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType, types.MethodWrapperType),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.ClassMethodDescriptorType),
)
_PRINTABLE = (torch._ops.OperatorBase, torch._ops.OpOverloadPacket, torch.finfo, torch.iinfo)
_PRINTABLE_MODULES = ("typing", "types", "numpy")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
# Dynamo numbers these locals of a resumed function by a counter of the process.
_NUMBERED_LOCAL = re.compile(r"^(___context_manager_\d+)_\d+$")
_LOAD_FIRST_CONSTANT = bytes([dis.opmap["LOAD_CONST"], 0])
_DEEPEST = 8
_LONGEST_SHOWN = 120


def digest(text: str) -> str:
    return "#" + hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=12).hexdigest()


def storable(text: str) -> str:
    """A string may be a secret, and is only ever compared. So only short text without one stays readable."""
    return text if len(text) <= _LONGEST_SHOWN and "'" not in text and '"' not in text else digest(text)


def code_text(code: types.CodeType) -> str:
    """Without the code's name, file and lines."""
    arguments = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags)
    variables = [_NUMBERED_LOCAL.sub(r"\1", name) if name[0] == "_" else name for name in code.co_varnames]
    names = (code.co_names, variables, code.co_freevars, code.co_cellvars)
    constants = code.co_consts
    if constants and type(constants[0]) is str and _LOAD_FIRST_CONSTANT not in code.co_code:
        constants = constants[1:]  # A docstring.
    return digest(repr((code.co_code, code.co_exceptiontable, arguments, names, _constant_text(constants))))


def _constant_text(constant: Any) -> str:
    if type(constant) is tuple:
        return f"({', '.join(map(_constant_text, constant))})"
    if type(constant) is frozenset:
        return f"{{{', '.join(sorted(map(_constant_text, constant)))}}}"
    return f"{constant.co_name} {code_text(constant)}" if type(constant) is types.CodeType else repr(constant)


class Texts:
    """Runs none of the user's code. Of two classes with one name, it numbers the one that it meets later."""

    def __init__(self) -> None:
        self._classes: dict[int, tuple[str, type]] = {}
        self._uses: collections.Counter[str] = collections.Counter()

    def class_name(self, cls: type) -> str:
        known = self._classes.get(id(cls))
        if known is None:
            name = f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")
            self._uses[name] += 1
            known = self._classes[id(cls)] = (name if self._uses[name] == 1 else f"{name} {self._uses[name]}", cls)
        return known[0]

    def of(self, value: Any, depth: int = 0) -> str:
        """Data by its content, code by its name, and any other object by its class."""
        cls = type(value)
        if cls in ATOMS:
            return repr(value)
        if cls is types.FunctionType:
            return f"{value.__globals__.get('__name__')}.{value.__code__.co_qualname}{_treatment(value)}"
        name = self.class_name(cls)
        if issubclass(cls, torch.nn.Module | torch.Tensor) or depth > _DEEPEST:
            return name
        content = self._content(value, cls, depth + 1)
        return name if content is None else f"{name}({content})"

    def _content(self, value: Any, cls: type, depth: int) -> str | None:
        if issubclass(cls, type):
            return self.class_name(value) + _treatment(value)
        if cls in WRAPPERS:
            return ", ".join(self.of(getattr(value, name), depth) for name in WRAPPERS[cls])
        if issubclass(cls, CONTAINERS):
            return self._items(value, cls, depth)
        if issubclass(cls, types.ModuleType):
            return value.__name__
        if issubclass(cls, _BUILT_IN):
            return f"{getattr(value, '__module__', None)}.{value.__qualname__}{_treatment(value)}"
        if cls is types.CodeType:
            return code_text(value)
        if issubclass(cls, enum.Enum):
            return f"{value._name_}, {self.of(value._value_, depth)}"
        if base := next((base for base in (str, int, float, bytes) if issubclass(cls, base)), None):
            return base.__repr__(value)
        is_enumerator = "__entries" in vars(cls)  # Of C++.
        if is_enumerator or issubclass(cls, _PRINTABLE) or str(cls.__module__).partition(".")[0] in _PRINTABLE_MODULES:
            return _ADDRESS.sub("", repr(value))
        return None

    def _items(self, value: Any, cls: type, depth: int) -> str:
        base: Any = next(base for base in CONTAINERS if issubclass(cls, base))
        if base in MAPPINGS:
            base = collections.OrderedDict if issubclass(cls, collections.OrderedDict) else base
            return ", ".join(f"{self.of(key, depth)}: {self.of(item, depth)}" for key, item in base.items(value))
        items = [self.of(item, depth) for item in base.__iter__(value)]
        return ", ".join(sorted(items) if base in SETS else items)


def _treatment(function: Any) -> str:
    """What `allow_in_graph`, `disable` and their like have told Dynamo."""
    rule = trace_rules.lookup_callable(function)
    text = f" as {rule.__name__}" if rule else ""
    if type(function) is not types.FunctionType:
        return text
    if function.__name__ != function.__code__.co_name:
        text += f" named {function.__name__}"
    marks = (name for name, mark in vars(function).items() if "dynamo" in name and mark not in (None, False))
    return " ".join([text, *sorted(marks)]).rstrip()
