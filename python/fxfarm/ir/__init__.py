"""The IR as Python holds it: the plain data that msgpack packs. docs/internals/protocol.md gives the encoding."""

from collections.abc import Callable
from typing import Any, TypeAlias

import msgpack

#: A struct by field name. Fields that have their default may be absent.
Struct: TypeAlias = dict[str, Any]
#: An integer, `[leaf, value]` or `[function, operand, ...]`.
Expr: TypeAlias = int | list[Any]
#: None, a bool, number, string, bytes or list, or a dict with one key.
Arg: TypeAlias = Any
#: What runs a graph. It takes the graph's inputs.
Compiled: TypeAlias = Callable[..., Any]


def pack(message: Struct | list[Struct]) -> bytes:
    return msgpack.packb(message, unicode_errors="backslashreplace")
