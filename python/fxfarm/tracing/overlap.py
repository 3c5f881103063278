"""Inputs that share memory. A write to one shows in the others, so the graph must know how they lie."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from fxfarm.capture.memory import Extent, hint, span
from fxfarm.errors import MistracedError
from fxfarm.ir import Struct
from fxfarm.ir.values import storage_of
from fxfarm.tracing.observed import run_graph


def _intersecting(extents: list[Extent]) -> list[list[Extent]]:
    """The groups of two or more extents that a chain of intersections connects, each in the order of the inputs."""
    groups: list[list[Extent]] = []
    end = -1
    for extent in sorted(extents):
        if extent.start >= end:
            groups.append([])
        groups[-1].append(extent)
        end = max(end, extent.end)
    return [sorted(group, key=lambda extent: extent.input) for group in groups if len(group) > 1]


def _without_repeats(tensor: Any) -> Any:
    """`tensor` cut to one element in each dimension in which it is expanded, since those cannot be written."""
    for dim, stride in enumerate(tensor.stride()):
        if hint(stride) == 0:
            tensor = tensor.narrow(dim, 0, 1)
    return tensor


def _have_one_history(tensors: list[Any]) -> bool:
    """Whether autograd takes them for parts of one tensor, which it does not for a tensor and its `detach()`."""
    if not any(tensor.requires_grad for tensor in tensors):
        return True
    bases = {id(tensor if tensor._base is None or tensor.is_leaf else tensor._base) for tensor in tensors}
    return len(bases) == 1


class SharedMemory:
    """AOTAutograd would merge overlapping inputs into their base, whose size nothing guards. So it gets separate
    inputs, and where it matters the traced function itself lays them over each other in a buffer of its own."""

    def __init__(self, gm: Any, inputs: Sequence[Any]) -> None:
        self._gm, self._inputs = gm, inputs
        by_storage: dict[int | None, list[Extent]] = {}
        for index, tensor in enumerate(inputs):
            if type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided and tensor.numel():
                by_storage.setdefault(storage_of(tensor), []).append(Extent.of(index, tensor))
        self._groups = [group for extents in by_storage.values() for group in _intersecting(extents)]
        #: What to trace with.
        self.separate_inputs = list(inputs)
        for group in self._groups:
            for extent in group:
                self.separate_inputs[extent.input] = self._stand_in(extent.input, inputs[extent.input])

    def overlaps_among(self, mutated: Sequence[int]) -> list[Struct]:
        """`Convention.overlaps`."""
        return [
            {"input": other.input, "first": first.input, "byte_distance": other.start - first.start}
            for first, *others in self._written_groups(mutated)
            for other in others
        ]

    def with_overlaps(self, mutated: Sequence[int], needs_autograd: bool) -> Any:
        """A module that does to separate inputs what the graph does to the overlapping ones."""
        groups = self._written_groups(mutated)
        for group in groups if needs_autograd else ():
            if not _have_one_history([self._inputs[extent.input] for extent in group]):
                raise MistracedError("the graph writes to an input that overlaps another with gradients of its own")
        return _Overlaid(self._gm, groups, mutated)

    def _written_groups(self, mutated: Sequence[int]) -> list[list[Extent]]:
        return [group for group in self._groups if any(extent.input in mutated for extent in group)]

    def _stand_in(self, index: int, real: Any) -> Any:
        if real.is_conj() or real.is_neg():
            return real
        like = self._gm.graph.find_nodes(op="placeholder")[index].meta["example_value"]
        with torch._guards.TracingContext.get().fake_mode, torch.enable_grad():
            memory = torch.empty(like.storage_offset() + span(like), dtype=like.dtype, device=like.device)
            if not real.is_leaf:
                memory = memory.requires_grad_().clone()
            tensor = memory.as_strided(like.shape, like.stride(), like.storage_offset())
            return tensor.detach().requires_grad_(real.requires_grad) if real.is_leaf else tensor


class _Overlaid(torch.nn.Module):
    def __init__(self, gm: Any, groups: list[list[Extent]], mutated: Sequence[int]) -> None:
        super().__init__()
        self.gm, self.groups, self.mutated = gm, groups, mutated

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        views: dict[int, Any] = {}
        for group in self.groups:
            views |= self._lay_out(group, inputs)
        outputs = run_graph(self.gm, [views.get(index, value) for index, value in enumerate(inputs)])
        for index, view in views.items():
            if index in self.mutated:
                with torch.set_grad_enabled(
                    view.requires_grad and not (inputs[index].is_leaf and inputs[index].requires_grad)
                ):
                    inputs[index].copy_(view)
        return tuple(self._in_terms_of_inputs(output, views, inputs) for output in outputs)

    @staticmethod
    def _lay_out(group: list[Extent], inputs: Sequence[Any]) -> dict[int, Any]:
        members = [inputs[extent.input] for extent in group]
        if len({member.dtype for member in members}) > 1:
            raise MistracedError("the graph writes to an input that overlaps another of a different dtype")
        lowest = min(extent.start for extent in group)
        offsets = [(extent.start - lowest) // members[0].itemsize for extent in group]
        ends = [offset + span(member) for offset, member in zip(offsets, members, strict=True)]
        buffer = torch.zeros(functools.reduce(torch.sym_max, ends), dtype=members[0].dtype, device=members[0].device)
        views = {}
        for extent, member, offset in zip(group, members, offsets, strict=True):
            distinct = _without_repeats(member)
            buffer.as_strided(distinct.shape, distinct.stride(), offset).copy_(distinct)
            views[extent.input] = buffer.as_strided(member.shape, member.stride(), offset)
        return views

    @staticmethod
    def _in_terms_of_inputs(output: Any, views: dict[int, Any], inputs: Sequence[Any]) -> Any:
        """An output in the buffer must be in the inputs' memory. Its layout is taken from Dynamo's graph."""
        for index, view in views.items():
            if output is view:
                return inputs[index]
        for index, view in views.items():
            if isinstance(output, torch.Tensor) and torch._C._is_alias_of(output, view):
                if output.requires_grad:
                    raise MistracedError("the graph returns a differentiable view of inputs that overlap")
                return inputs[index].detach()
        return output
