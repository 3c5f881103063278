"""The code is built for inputs that lie apart in memory. Dynamo does not guard on that, so each call checks it."""

import collections
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._C import _data_address

from fxfarm.ir.values import is_plain


@dataclass(frozen=True)
class Placement:
    #: The positions of the plain tensors, if any of them is written.
    tensors: tuple[int, ...]
    written: frozenset[int]
    #: Those in whose storage `as_strided` names a place.
    addressed: tuple[int, ...]

    @classmethod
    def of(cls, inputs: Sequence[Any], written: Sequence[int], addressed: Sequence[int]) -> "Placement":
        plain = tuple(index for index, value in enumerate(inputs) if is_plain(value))
        return cls(() if set(written).isdisjoint(plain) else plain, frozenset(written), tuple(addressed))

    @property
    def matters(self) -> bool:
        return bool(self.tensors or self.addressed)

    def misfit(self, inputs: Sequence[Any]) -> str | None:
        if any(inputs[index].storage_offset() for index in self.addressed):
            return "the graph gives as_strided an offset, in an input that has one of its own"
        addresses = [*map(_data_address, map(inputs.__getitem__, self.tensors))]
        if len(set(addresses)) == len(addresses):
            return None
        sharers = collections.defaultdict(list)
        for index, address in zip(self.tensors, addresses, strict=True):
            sharers[address].append(index)
        for group in sharers.values():
            if len(group) > 1 and not self.written.isdisjoint(group) and self._has_overlap(group, inputs):
                return "the graph writes to an input that overlaps another"
        return None

    def _has_overlap(self, group: list[int], inputs: Sequence[Any]) -> bool:
        extents = sorted((*_extent(inputs[index]), index) for index in group if inputs[index].numel())
        for position, (_, end, one) in enumerate(extents):
            for _, _, other in itertools.takewhile(lambda later, end=end: later[0] < end, extents[position + 1 :]):
                if not self.written.isdisjoint((one, other)) and _may_meet(inputs[one], inputs[other]):
                    return True
        return False


def _extent(tensor: torch.Tensor) -> tuple[int, int]:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.storage_offset() * tensor.itemsize, (tensor.storage_offset() + last + 1) * tensor.itemsize


def _may_meet(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Views of one layout may interleave without a common element, as the keys and values of one cache do."""
    if (one.dtype, one.shape, one.stride()) != (other.dtype, other.shape, other.stride()):
        return True
    steps = sorted((step for step in zip(one.stride(), one.shape, strict=True) if step[0]), reverse=True)
    return _can_span(other.storage_offset() - one.storage_offset(), tuple(steps))


@functools.lru_cache(maxsize=1024)
def _can_span(distance: int, steps: tuple[tuple[int, int], ...]) -> bool:
    """Whether two elements of a layout lie that far apart. `steps` are its strides, largest first, with their sizes."""
    if not steps:
        return distance == 0
    (stride, size), rest = steps[0], steps[1:]
    reach = sum(each * (count - 1) for each, count in rest)
    counts = range(max(1 - size, -((reach - distance) // stride)), min(size - 1, (distance + reach) // stride) + 1)
    return any(_can_span(distance - count * stride, rest) for count in counts)
