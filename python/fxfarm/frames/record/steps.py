"""The ways from one object to another. A chain of them says where a trace found something."""

import dataclasses
import importlib
import itertools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch._dynamo.utils import set_getitem

_ABSENT = object()


class Step(NamedTuple):
    #: Takes the object and the step's key.
    take: Callable[[Any, Any], Any]
    #: The same in words.
    template: str


def _item(owner: Any, key: Any) -> Any:
    if not isinstance(owner, dict):
        base = list if isinstance(owner, list) else tuple if isinstance(owner, tuple) else type(owner)
        return base.__getitem__(owner, key)
    value = dict.get(owner, key, _ABSENT)  # Indexing would fill a `defaultdict`.
    if value is _ABSENT:
        raise KeyError(key)
    return value


def _module(_: Any, name: str) -> Any:
    return sys.modules.get(name) or importlib.import_module(name)


def _import_statement(_: Any, key: tuple[str, tuple[str, ...]]) -> Any:
    return __import__(key[0], fromlist=key[1])


def _call(function: Any, key: tuple[tuple[Any, ...], dict[str, Any]] | None) -> Any:
    return function(*key[0], **key[1]) if key else function()


def _start_optimizer(optimizer: Any, key: tuple[int, int]) -> Any:
    """Dynamo makes an optimizer's state while it traces the step, and takes the tensors from these lists."""
    group, count = key
    lists: list[list[Any]] = [[] for _ in range(count)]
    return optimizer._init_group(optimizer.param_groups[group], *lists), [len(each) for each in lists]


STEPS = {
    "item": Step(_item, "{}[{!r}]"),
    "attribute": Step(getattr, "{}.{}"),
    "own attribute": Step(object.__getattribute__, "{}.{}"),
    "attributes": Step(lambda owner, _: object.__getattribute__(owner, "__dict__"), "{}.__dict__"),
    "members": Step(lambda cls, _: dict(vars(cls)), "{}.__dict__"),
    "type": Step(lambda value, _: type(value), "type({})"),
    "key at": Step(lambda owner, index: next(itertools.islice(dict.keys(owner), index, None)), "list({})[{}]"),
    "value at": Step(lambda owner, index: next(itertools.islice(dict.values(owner), index, None)), "{}.values()[{}]"),
    "element at": Step(set_getitem, "list({})[{}]"),
    "call": Step(_call, "{}()"),
    "as tensor": Step(lambda number, _: torch._as_tensor_fullprec(number), "{}"),
    "fields": Step(lambda value, _: dataclasses.fields(value), "fields({})"),
    "module": Step(_module, "{1}"),
    "import": Step(_import_statement, "{1[0]}"),
    "start optimizer": Step(_start_optimizer, "{}._init_group()"),
}
