"""The code that Dynamo has rewritten, as data. Its lines are wherever the original's instructions are."""

import dis
import itertools
import types
from collections.abc import Callable, Mapping
from typing import Any

from torch._dynamo.bytecode_transformation import linetable_311_writer

from fxfarm.frames.record import constants
from fxfarm.ir import Struct

_COPIED = ("co_code", "co_exceptiontable", "co_stacksize", "co_flags", "co_nlocals")


class Lines:
    """Names a position by an instruction of the original that has it."""

    def __init__(self, original: types.CodeType) -> None:
        self._positions = list(original.co_positions())
        self._first_line = original.co_firstlineno
        self._indices: dict[Any, int] = {}
        for index, position in enumerate(self._positions):
            self._indices.setdefault(position, index)
            self._indices.setdefault(position[0], index)

    def index_of(self, position: Any) -> int | None:
        """Takes a whole position or a line."""
        return self._indices.get(position, self._indices.get(position[0]) if isinstance(position, tuple) else None)

    def position_at(self, index: int | None) -> dis.Positions:
        found = dis.Positions(*self._positions[index]) if index is not None else None
        return found if found and found.lineno is not None else dis.Positions(self._first_line)


def encode(code: types.CodeType, lines: Lines, refer: Callable[[Any], Any], is_shared: Callable[[Any], bool]) -> Struct:
    runs = [(lines.index_of(position), len(list(run))) for position, run in itertools.groupby(code.co_positions())]
    return {
        **{name: getattr(code, name) for name in _COPIED},
        "names": code.co_names,
        "loaded": sorted({each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}),
        "variables": code.co_varnames,
        "constants": constants.encode(code.co_consts, refer, is_shared),
        "lines": runs,
    }


def decode(
    data: Struct, original: types.CodeType, lines: Lines, find: Callable[[Any], Any], renamed: Mapping[str, str]
) -> types.CodeType:
    table, add_run = linetable_311_writer(original.co_firstlineno)
    for index, length in data["lines"]:
        add_run(lines.position_at(index), length)
    return original.replace(
        **{name: data[name] for name in _COPIED},
        co_names=tuple(renamed.get(name, name) for name in data["names"]),
        co_varnames=tuple(data["variables"]),
        co_consts=constants.decode(data["constants"], find),
        co_linetable=bytes(table),
    )
