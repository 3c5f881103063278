"""Where tensors lie in their storage. What is found of symbolic sizes holds for later calls too, by guards."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from fxfarm.capture.graph import example_value
from fxfarm.ir.values import storage_of


def value_of(operand: Any) -> Any:
    return example_value(operand) if isinstance(operand, Node) else operand


def hint(operand: Any) -> Any:
    """A number as it was in the call that caused the compile. None if it depends on data."""
    value = value_of(operand)
    return value.node.hint if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool) else value


def is_plain(value: Any) -> bool:
    """Whether it is a tensor with a storage, and with a layout that does not depend on data."""
    if not isinstance(value, torch.Tensor) or value.layout is not torch.strided or value.is_nested:
        return False
    if torch._C._functorch.is_functorch_wrapped_tensor(value):
        return False
    return not value._has_symbolic_sizes_strides or None not in map(
        hint, (*value.shape, *value.stride(), value.storage_offset())
    )


def span(tensor: torch.Tensor) -> Any:
    """The number of elements of its storage from its first to its last."""
    return 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


class Extent(NamedTuple):
    """The bytes of its storage that a real input spans."""

    start: int
    end: int
    input: int

    @classmethod
    def of(cls, index: int, tensor: torch.Tensor) -> "Extent":
        start = tensor.storage_offset() * tensor.itemsize
        return cls(start, start + span(tensor) * tensor.itemsize, index)


class Place(NamedTuple):
    """In bytes."""

    storage: int | None
    start: Any
    width: int
    #: The size and stride of each dimension that is longer than one.
    runs: list[tuple[Any, Any]]

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Place":
        width, pairs = tensor.itemsize, zip(tensor.shape, tensor.stride(), strict=True)
        runs = [(size, stride * width) for size, stride in pairs if hint(size) != 1]
        return cls(storage_of(tensor), tensor.storage_offset() * width, width, runs)

    def end(self, period: Any = None) -> Any:
        """With a period, of the first row of that length."""
        inner = [(size, stride) for size, stride in self.runs if period is None or hint(stride) < hint(period)]
        return self.start + self.width + sum((size - 1) * stride for size, stride in inner)

    @property
    def numbers(self) -> list[Any]:
        return [self.start, self.width, *(number for run in self.runs for number in run)]

    @property
    def is_empty(self) -> bool:
        return any(hint(size) == 0 for size, _ in self.runs)

    def steps(self) -> Iterator[tuple[int, int]]:
        """By rising stride: each stride, and the span of the dimensions inside it."""
        span = self.width
        for stride, size in sorted((hint(stride), hint(size)) for size, stride in self.runs):
            yield stride, span
            span += (size - 1) * stride

    @property
    def repeats_elements(self) -> bool:
        return not self.is_empty and any(stride < span for stride, span in self.steps())

    @property
    def has_gaps(self) -> bool:
        return not self.is_empty and any(stride > span for stride, span in self.steps())


def _guarded(conditions: Sequence[Any]) -> bool:
    """Adds guards only if all hold."""
    return all(map(hint, conditions)) and all(conditions)


def are_alike(a: Place, b: Place) -> bool:
    """Whether an elementwise op on the two reads each element just where it writes it."""
    return len(a.runs) == len(b.runs) and _guarded([x == y for x, y in zip(a.numbers, b.numbers, strict=True)])


def are_apart(a: Place, b: Place) -> bool:
    """As rows are, or as columns are, or else element by element."""
    a, b = sorted((a, b), key=lambda place: hint(place.start))
    if _guarded([a.end() <= b.start]):
        return True
    strides = [stride for _, stride in a.runs + b.runs]
    for period in filter(hint, strides):
        whole_rows = [stride % period == 0 for stride in strides if hint(stride) >= hint(period)]
        if _guarded([a.end(period) <= b.start, b.end(period) <= a.start + period, *whole_rows]):
            return True
    unit = min(a.width, b.width)
    marks = torch.empty((max(hint(a.end()), hint(b.end())) - hint(a.start)) // unit, dtype=torch.bool, device="cpu")

    def marks_of(place: Place) -> torch.Tensor:
        sizes, strides = [hint(size) for size, _ in place.runs], [hint(stride) // unit for _, stride in place.runs]
        return marks.as_strided([*sizes, place.width // unit], [*strides, 1], hint(place.start - a.start) // unit)

    marks_of(b).fill_(False)
    marks_of(a).fill_(True)
    return not marks_of(b).any() and _guarded([number == hint(number) for number in a.numbers + b.numbers])


def part_of(tensor: torch.Tensor, index: Any) -> torch.Tensor | None:
    """A view with all that `tensor[index]` could be. None where a 0-d tensor picks one position of a dimension."""
    items: list[Any] = []
    for item in index if isinstance(index, tuple) else [index]:
        value = value_of(item)
        if isinstance(item, slice):
            ends = (item.start, item.stop, item.step)
            items.append(slice(*(value_of(end) if isinstance(hint(end), int) else None for end in ends)))
        elif item is None or item is ... or isinstance(value, bool):
            items.append(... if item is ... else None)
        elif isinstance(hint(item), int):
            items.append(value)
        elif isinstance(value, torch.Tensor) and value.dtype in (torch.bool, torch.uint8):
            items += [slice(None)] * value.dim()
        elif isinstance(value, torch.Tensor) and value.dim() == 0:
            return None
        else:
            items.append(slice(None))
    with getattr(tensor, "fake_mode", contextlib.nullcontext()), torch.no_grad():
        return tensor[tuple(items)]
