"""Constants of bytecode, guards and graphs as msgpack's data. A list is always a tag with its parts."""

import functools
import operator
import pkgutil
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.resume_execution import ReenterWith
from torch.fx.immutable_collections import immutable_dict, immutable_list

from fxfarm.errors import UnstorableError

_AS_THEY_ARE = (type(None), bool, float, str, bytes)
_INTEGERS = range(-(2**63), 2**63)
_PARTS: dict[type, tuple[str, Callable[[Any], Any]]] = {
    tuple: ("tuple", tuple),
    list: ("list", list),
    immutable_list: ("list", list),
    set: ("set", list),
    frozenset: ("frozenset", list),
    dict: ("dict", dict.items),
    immutable_dict: ("dict", dict.items),
    torch.Size: ("size", tuple),
    int: ("integer", lambda value: [hex(value)]),
    complex: ("complex", operator.attrgetter("real", "imag")),
    slice: ("slice", operator.attrgetter("start", "stop", "step")),
    range: ("range", operator.attrgetter("start", "stop", "step")),
    type(...): ("ellipsis", lambda _: ()),
    torch.device: ("device", lambda value: [str(value)]),
    ReenterWith: ("with", operator.attrgetter("stack_index", "target_values")),
    **dict.fromkeys((torch.dtype, torch.layout, torch.memory_format), ("named", lambda value: [str(value)])),
}
_MAKERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: items,
    "list": lambda *items: list(items),
    "set": lambda *items: set(items),
    "frozenset": lambda *items: frozenset(items),
    "dict": lambda *items: dict(items),
    "size": lambda *items: torch.Size(items),
    "integer": functools.partial(int, base=16),
    "complex": complex,
    "slice": slice,
    "range": range,
    "ellipsis": lambda: ...,
    "device": torch.device,
    "with": ReenterWith,
    "named": pkgutil.resolve_name,
}


def _refuse(value: Any) -> Any:
    raise UnstorableError(f"it holds a {type(value).__qualname__} that another process could not find")


def encode(value: Any, refer: Callable[[Any], Any] = _refuse, is_shared: Callable[[Any], bool] | None = None) -> Any:
    """`refer` gives the data that stands for any other object. That includes a list or dict that `is_shared`."""
    cls = type(value)
    if cls in _AS_THEY_ARE or (cls is int and value in _INTEGERS):
        return value
    if cls not in _PARTS or (cls in (list, dict, set) and is_shared and is_shared(value)):
        return ["object", refer(value)]
    tag, parts = _PARTS[cls]
    return [tag, *(encode(part, refer, is_shared) for part in parts(value))]


def decode(data: Any, find: Callable[[Any], Any] = _refuse) -> Any:
    if type(data) is not list:
        return data
    tag, *parts = data
    return find(*parts) if tag == "object" else _MAKERS[tag](*(decode(part, find) for part in parts))


def importable_name(value: Any) -> str:
    """Of a function, class or op, for `pkgutil.resolve_name`."""
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    candidates = [f"{module}:{getattr(value, '__qualname__', name)}", f"{module}:{name}", f"torch:Tensor.{name}"]
    if isinstance(value, torch._ops.OperatorBase | torch._ops.OpOverloadPacket):
        candidates = [f"torch:ops.higher_order.{name}" if hasattr(value, "cacheable") else f"torch:ops.{value}"]
    for candidate in candidates:
        try:
            if pkgutil.resolve_name(candidate) is value:
                return candidate
        except (ImportError, AttributeError, ValueError):
            continue
    return _refuse(value)
