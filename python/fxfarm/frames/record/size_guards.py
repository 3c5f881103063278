"""Dynamo's guards on symbolic sizes, as expression trees over the tensors and numbers of a frame."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fxfarm.frames.record import constants
from fxfarm.frames.record.steps import STEPS
from fxfarm.ir import Struct

#: By the names of Python's syntax nodes, and of the functions that Dynamo prints.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Div": operator.truediv,
    "Pow": operator.pow,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "USub": operator.neg,
    "Not": operator.not_,
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
    "BitXor": operator.xor,
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "max": max,
    "min": min,
    "abs": abs,
    "round": round,
    "int": int,
    "float": float,
    **{f"math.{name}": getattr(math, name) for name in ("floor", "ceil", "trunc", "sqrt", "log2", "isnan")},
    **{f"torch.{name}": getattr(torch, name) for name in ("sym_float", "sym_max", "sym_min", "_sym_sqrt")},
}

Evaluate = Callable[[list[Any]], Any]


class SizeGuards:
    """The paths lead from the frame's locals and globals, which are the first two values, to all further ones."""

    def __init__(self, sizes: Struct, scope: dict[str, Any], places: Sequence[Any]) -> None:
        """A path may also start at one of the record's `places`, for a global that Dynamo has made."""
        self._paths = [
            (parent, _second, places[key]) if step == "place" else (parent, STEPS[step].take, constants.decode(key))
            for parent, step, key in sizes["paths"]
        ]
        self._tests = list(map(_evaluator, sizes["trees"]))
        self._globals = scope

    def first_broken(self, variables: dict[str, Any]) -> int | None:
        values = [variables, self._globals]
        for parent, take, key in self._paths:
            values.append(take(values[parent], key))
        for index, test in enumerate(self._tests):
            if not test(values):
                return index
        return None

    def hold(self, variables: dict[str, Any]) -> bool:
        return self.first_broken(variables) is None


def _second(_: Any, value: Any) -> Any:
    return value


def _evaluator(tree: Any) -> Evaluate:
    if type(tree) is not list:
        return lambda _: tree
    name, *operands = tree
    if name == "value":
        return operator.itemgetter(*operands)
    if name == "dim":
        index, dim = operands
        return lambda values: values[index][dim]
    if name == "integer":
        number = constants.decode(tree)
        return lambda _: number
    parts = list(map(_evaluator, operands))
    if name in ("And", "Or"):
        combine = all if name == "And" else any
        return lambda values: combine(part(values) for part in parts)
    if name == "If":
        return lambda values: parts[1 if parts[0](values) else 2](values)
    function = FUNCTIONS[name]
    if len(parts) != 2:
        return lambda values: function(*(part(values) for part in parts))
    left, right = parts
    return lambda values: function(left(values), right(values))
