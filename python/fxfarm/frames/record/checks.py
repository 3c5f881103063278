"""What can be asked of an object, besides what it is. Each answer is text, to compare with the trace's."""

import collections
import contextvars
import functools
import operator
import threading
import types
import zlib
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import SUPPORTED_NODES

from fxfarm import _runtime
from fxfarm.capture.state import misalignment
from fxfarm.frames.record import automatic_sizes
from fxfarm.frames.record.texts import Texts, code_text
from fxfarm.ir.values import storage_of

_HOOKS = (
    *("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"),
    *("_forward_hooks_with_kwargs", "_forward_pre_hooks_with_kwargs", "_forward_hooks_always_called"),
)
# They describe a class, or Python adds them to it on first use.
_INCIDENTAL = frozenset(
    {
        *("__doc__", "__module__", "__dict__", "__weakref__", "__annotations__", "__slotnames__", "__firstlineno__"),
        *("__static_attributes__", "__orig_bases__", "__parameters__", "__repr__"),
    }
)
# Dynamo, or a builtin that it folds, may call these without tracing them.
_CALLED_UNSEEN = (
    "__eq__",
    "__hash__",
    "__getattr__",
    "__getattribute__",
    "__format__",
    "__subclasshook__",
    "_missing_",
)
# Dynamo makes constants of these, and guards on none.
_TENSOR_QUERIES = ("storage_offset", "_is_view", "is_shared", "retains_grad", "_version", "is_pinned")
STATIC_MARK = "_dynamo_static_input_type"


def code_of_word(word: Any) -> int:
    """A word may be a secret too."""
    return zlib.crc32(ascii(word).encode())


def is_address(value: Any) -> bool:
    return type(value) is int and value >= 1 << 22


class Context:
    """What all checks of one record share."""

    def __init__(self, words: Collection[int], values: list[Any], closure: Any) -> None:
        known = frozenset(words)
        #: Whether the trace could have looked up an attribute or a key.
        self.may_have_used: Callable[[Any], bool] = functools.lru_cache(None, typed=True)(
            lambda word: code_of_word(word) in known
        )
        self.texts = Texts()
        #: The objects that the record names, as far as they have been found.
        self.values = values
        #: For each one that has been met, its number and where its first tensor starts.
        self.storages: dict[int | None, tuple[int, int]] = {}
        self._closure = closure
        self._slots: dict[type, list[tuple[str, Any]]] = {}
        self._memories: dict[tuple[int, bool], automatic_sizes.Memory] = {}

    def memory(self, code: int, is_of_frame: bool) -> automatic_sizes.Memory:
        if (code, is_of_frame) not in self._memories:
            closure = self._closure if is_of_frame else None
            self._memories[code, is_of_frame] = automatic_sizes.memory_of(self.values[code], closure)
        return self._memories[code, is_of_frame]

    def slots_of(self, cls: type) -> list[tuple[str, Any]]:
        if cls not in self._slots:
            members = (item for base in cls.__mro__ if "__slots__" in vars(base) for item in vars(base).items())
            slots = ((name, each) for name, each in members if type(each) is types.MemberDescriptorType)
            self._slots[cls] = [(name, slot) for name, slot in slots if self.may_have_used(name)]
        return self._slots[cls]

    @functools.cached_property
    def tensor_queries(self) -> list[str]:
        return list(filter(self.may_have_used, _TENSOR_QUERIES))


class Check(NamedTuple):
    #: Takes the context, the object and the check's argument.
    ask: Callable[[Context, Any, Any], str]
    #: In words, from the object's name and the argument.
    template: str


def _length(_: Context, value: Any, __: None) -> str:
    base: Any = next((base for base in (dict, set, frozenset) if isinstance(value, base)), type(value))
    return str(base.__len__(value))


def _contains(_: Context, value: Any, key: Any) -> str:
    return str(dict.__contains__(value, key) if isinstance(value, dict) else key in value)


def _holds(context: Context, _: Any, places: tuple[int, int]) -> str:
    return _contains(context, *(context.values[place] for place in places))


def _keys(context: Context, value: Any, _: None) -> str:
    return context.texts.of(list(dict.keys(value) if isinstance(value, dict) else value))


def _used_keys(context: Context, value: Any, _: None) -> str:
    """Dynamo does not guard on a key that it fails to find."""
    is_word = {str, bytes, int}.__contains__
    keys = (key for key in dict.keys(value) if not is_word(type(key)) or is_address(key) or context.may_have_used(key))
    return repr(sorted(map(context.texts.of, keys)))


def _attribute_names(context: Context, value: Any, _: None) -> str:
    """An attribute of the object hides a method of its class."""
    cls = type(value)
    if isinstance(value, threading.local):
        attributes = threading.local.__getattribute__(value, "__dict__")
    else:
        attributes = object.__getattribute__(value, "__dict__") if cls.__dictoffset__ else {}
    names = sorted(filter(context.may_have_used, attributes))
    names += [name for name, slot in context.slots_of(cls) if _is_filled(slot, value)]
    if isinstance(value, torch.nn.Module):
        for kind in ("_parameters", "_buffers", "_modules"):
            names += sorted(filter(context.may_have_used, attributes[kind].keys()))
    return repr(names)


def _is_filled(slot: Any, value: Any) -> bool:
    try:
        slot.__get__(value)
    except AttributeError:
        return False
    return True


def _moved_keys(context: Context, value: Any, _: None) -> str:
    """Dynamo goes through an `OrderedDict` in its own order, and guards on the order of insertion."""
    keys = list(collections.OrderedDict.keys(value))
    return "none" if all(map(operator.is_, keys, dict.keys(value))) else context.texts.of(keys)


def _hooks(_: Context, module: Any, __: None) -> str:
    attributes = vars(module)
    return ", ".join(f"{name} {list(attributes[name])}" for name in _HOOKS if attributes.get(name)) or "none"


def _members(context: Context, cls: type, _: None) -> str:
    lines = [context.texts.class_name(base) for base in cls.__mro__]
    lines.append(f"in pytree's registry: {cls in SUPPORTED_NODES}")
    for name, member in sorted(vars(cls).items()):
        is_special = name.startswith("__") and name.endswith("__") and name not in _INCIDENTAL
        if is_special or (context.may_have_used(name) and name not in _INCIDENTAL):
            is_called = name in _CALLED_UNSEEN and type(member) is types.FunctionType
            lines.append(f"{name!r} {context.texts.of(member)} {code_text(member.__code__) if is_called else ''}")
    return repr(lines)


def _subclasses(context: Context, _: Any, places: tuple[int, tuple[int, ...]]) -> str:
    abstract, classes = places
    return str([int(issubclass(context.values[each], context.values[abstract])) for each in classes])


def _tensor(context: Context, tensor: Any, dynamic: tuple[tuple[int, ...], tuple[int, ...]] | None) -> str:
    sizes: list[Any] = list(tensor.size())
    strides: list[Any] = list(tensor.stride())
    for numbers, dims in zip((sizes, strides), dynamic or (), strict=False):
        numbers[:] = [None if dim in dims else number for dim, number in enumerate(numbers)]
    text = f"{tensor.dtype} {sizes} with strides {strides}"
    if tensor.requires_grad:
        text += ", requires_grad" if tensor.is_leaf else ", with a grad_fn"
    for name in context.tensor_queries:
        answer = getattr(tensor, name)
        text += f", {name} {answer() if callable(answer) else answer}"
    return text


def _tensor_marks(context: Context, tensor: Any, which: str) -> str:
    """`which` of Dynamo's marks count: "all", "none", or the tensor's "own" and not the one that the trace has set."""
    attributes = vars(tensor)
    text = f"{tensor.device} {torch._C._dispatch_keys(tensor).raw_repr():x}"
    for name in sorted(attributes) if attributes else ():
        if "dynamo" in name or name.startswith("_ddp"):
            if which == "all" or (which == "own" and name != STATIC_MARK):
                text += f", {name} {context.texts.of(attributes[name])}"
        elif context.may_have_used(name):
            text += f", {name}"
    return text


def _placement(context: Context, tensor: Any, counts_offset: bool) -> str:
    """The runtime would notice a difference too, but only to compile again in each process."""
    start = tensor.storage_offset() * tensor.itemsize
    number, first = context.storages.setdefault(storage_of(tensor), (len(context.storages), start))
    return f"byte {start if counts_offset else start - first} of storage {number}"


def _gpu_properties(context: Context, properties: Any, _: None) -> str:
    """Only those that the trace could have used, since some tell each GPU from all others."""
    names = sorted(name for name in vars(type(properties)) if name[0] != "_" and context.may_have_used(name))
    return ", ".join(f"{name} {getattr(properties, name)}" for name in names)


def _dynamic(context: Context, value: Any, argument: tuple[int, bool, str]) -> str:
    return automatic_sizes.what_varies(context.memory(*argument[:2]), argument[2], value)


CHECKS = {
    "dynamic": Check(_dynamic, "what is dynamic in {}"),
    "marks": Check(_tensor_marks, "the kind or the marks of {}"),
    "tensor": Check(_tensor, "{}"),
    "placement": Check(_placement, "where {} lies"),
    "misalignment": Check(lambda _, tensor, __: f"{misalignment(tensor)} bytes", "the misalignment of {}"),
    "watchable": Check(lambda _, tensor, __: str(_runtime.can_watch(tensor)), "whether {} can be frozen"),
    "gpu properties": Check(_gpu_properties, "a property in {}"),
    "length": Check(_length, "the length of {}"),
    "contains": Check(_contains, "whether {} has {!r}"),
    "holds": Check(_holds, "whether a class or an object is a key"),
    "has": Check(lambda _, value, name: str(hasattr(value, name)), "whether {} has the attribute {}"),
    "keys": Check(_keys, "the keys of {}"),
    "order": Check(lambda _, __, items: repr(list(frozenset(items))), "the order of a set of strings"),
    "used keys": Check(_used_keys, "the keys of {}"),
    "moved keys": Check(_moved_keys, "the order of {}"),
    "is set": Check(lambda _, variable, __: str(variable in contextvars.copy_context()), "whether {} is set"),
    "hooks": Check(_hooks, "the hooks of {}"),
    "attribute names": Check(_attribute_names, "the set of attributes of {}"),
    "code": Check(lambda _, function, __: code_text(function.__code__), "the code of {}"),
    "members": Check(_members, "a member, a base or a registration of {}"),
    "subclasses": Check(_subclasses, "what is registered with an abstract class"),
}
