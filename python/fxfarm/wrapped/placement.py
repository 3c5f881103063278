"""The code is built for inputs that lie apart in memory. Dynamo does not guard on that, so each call checks it."""

import collections
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._C import _data_address
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from fxfarm.capture.memory import Extent
from fxfarm.ir.values import is_plain


@dataclass(frozen=True)
class Placement:
    #: The positions of the plain tensors if any input is written, and those of the subclasses if one of these is.
    plain: tuple[int, ...]
    subclasses: tuple[int, ...]
    written: frozenset[int]
    #: Those in whose storage `as_strided` names a place.
    addressed: tuple[int, ...]

    @classmethod
    def of(cls, inputs: Sequence[Any], written: Sequence[int], addressed: Sequence[int]) -> "Placement":
        plain, subclasses = (
            tuple(index for index, value in enumerate(inputs) if is_such(value))
            for is_such in (is_plain, is_traceable_wrapper_subclass)
        )
        subclasses = () if set(written).isdisjoint(subclasses) else subclasses
        return cls(plain if written else (), subclasses, frozenset(written), tuple(addressed))

    @property
    def matters(self) -> bool:
        return bool(self.plain or self.subclasses or self.addressed)

    def misfit(self, inputs: Sequence[Any]) -> str | None:
        if any(inputs[index].storage_offset() for index in self.addressed):
            return "the graph gives as_strided an offset, in an input that has one of its own"
        positions, tensors = [*self.plain], [*map(inputs.__getitem__, self.plain)]
        for index in self.subclasses:
            parts = _numbers_of(inputs[index])
            positions += [index] * len(parts)
            tensors += parts
        addresses = [*map(_data_address, tensors)]
        if len(set(addresses)) == len(addresses):
            return None
        sharers = collections.defaultdict(list)
        for index, tensor, address in zip(positions, tensors, addresses, strict=True):
            sharers[address].append((index, tensor))
        if any(self._has_overlap(group) for group in sharers.values() if len(group) > 1):
            return "the graph writes to an input that overlaps another"
        return None

    def _has_overlap(self, group: list[tuple[int, torch.Tensor]]) -> bool:
        if self.written.isdisjoint(index for index, _ in group):
            return False
        extents = [(Extent.of(index, tensor), tensor) for index, tensor in group if tensor.numel()]
        extents.sort(key=lambda pair: pair[0])
        for position, (one, tensor) in enumerate(extents):
            for other, other_tensor in itertools.islice(extents, position + 1, None):
                if other.start >= one.end:
                    break
                is_written = one.input != other.input and not self.written.isdisjoint((one.input, other.input))
                if is_written and _may_meet(tensor, other_tensor):
                    return True
        return False


def _numbers_of(value: Any) -> list[torch.Tensor]:
    """Jagged tensors share their offsets, which nothing writes to."""
    if not is_traceable_wrapper_subclass(value):
        return [value] if is_plain(value) else []
    parts = [value._values] if value.is_nested else (getattr(value, name) for name in value.__tensor_flatten__()[0])
    return [each for part in parts for each in _numbers_of(part)]


def _may_meet(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Views with the same strides may interleave without a common element, as the keys and values of one cache do."""
    if (one.dtype, one.stride()) != (other.dtype, other.stride()):
        return True
    steps = zip(one.stride(), (1 - size for size in other.shape), (size - 1 for size in one.shape), strict=True)
    distance = other.storage_offset() - one.storage_offset()
    return _can_span(distance, tuple(sorted((step for step in steps if step[0]), reverse=True)))


@functools.lru_cache(maxsize=1024)
def _can_span(distance: int, steps: tuple[tuple[int, int, int], ...]) -> bool:
    """Whether it is a sum of multiples of the strides. Each comes with its least and greatest factor, largest first."""
    if not steps:
        return distance == 0
    (stride, least, most), rest = steps[0], steps[1:]
    back, forth = (sum(step[0] * step[end] for step in rest) for end in (1, 2))
    factors = range(max(least, -((forth - distance) // stride)), min(most, (distance - back) // stride) + 1)
    return any(_can_span(distance - factor * stride, rest) for factor in factors)
