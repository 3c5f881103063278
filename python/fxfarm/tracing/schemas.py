"""What the IR needs to know of a PyTorch operator: its arguments in full, and its effects."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._higher_order_ops.effects import has_effects

from fxfarm.errors import UnsupportedError
from fxfarm.ir.junctions import JUNCTION
from fxfarm.ir.operators import draws

aten = torch.ops.aten

#: Their schemas hide that they alias, so that autograd does not track it.
_UNDECLARED_VIEWS = (aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes)
#: Every rank must run these in the same order.
_COLLECTIVE_NAMESPACES = ("_c10d_functional", "c10d_functional", "c10d")
#: A schema gives a default of these types as the number of its enumerator.
_ENUMERATORS = {
    "ScalarType": {4: torch.int64},
    "Layout": {0: torch.strided},
    "MemoryFormat": {0: torch.contiguous_format, 1: torch.preserve_format},
}


@dataclass(frozen=True)
class _Parameter:
    name: str
    default: Any
    #: For `int[2]`, which also takes one integer: 2.
    length: int | None
    is_device: bool

    def normalise(self, value: Any) -> Any:
        if self.length and value is not None and not isinstance(value, list | tuple):
            return [value] * self.length
        return torch.device(value) if self.is_device and isinstance(value, str) else value


def _parameter(argument: Any) -> _Parameter:
    kind = str(argument.real_type).removeprefix("Optional[").removesuffix("]")
    default = argument.default_value
    if kind in _ENUMERATORS and isinstance(default, int):
        default = _ENUMERATORS[kind].get(default, default)
    return _Parameter(argument.name, default, argument.N, kind == "Device")


class Schema:
    def __init__(self, op: Any) -> None:
        if not torch._C._dispatch_has_kernel(op.name()):
            raise UnsupportedError(f"the op {op} exists only in Python or TorchScript")
        schema = op._schema
        self.name = f"{op.namespace}.{op.__name__}"
        self.returns = len(schema.returns)
        self.is_view = op.is_view or op.overloadpacket in _UNDECLARED_VIEWS
        #: The positions of the arguments that it writes to.
        self.mutates = [position for position, argument in enumerate(schema.arguments) if argument.is_write]
        self._parameters = [_parameter(argument) for argument in schema.arguments]
        self._positions = {parameter.name: position for position, parameter in enumerate(self._parameters)}
        self._is_ordered = (
            has_effects(op)
            or op.namespace in _COLLECTIVE_NAMESPACES
            or op is JUNCTION
            or not (self.returns or self.mutates)
        )
        self._is_random = draws(op)

    def arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """A value for each parameter, in order."""
        values = [*args, *(kwargs.get(rest.name, rest.default) for rest in self._parameters[len(args) :])]
        return [parameter.normalise(value) for parameter, value in zip(self._parameters, values, strict=True)]

    def effect(self, arguments: Sequence[Any]) -> str:
        """The `Effect` of a call. Attention draws random numbers only for its dropout."""
        if self._is_ordered:
            return "ordered"
        draws = self._is_random and ("dropout_p" not in self._positions or arguments[self._positions["dropout_p"]] != 0)
        return "random" if draws else "pure"


schema_of = functools.cache(Schema)
