"""Transforms of a function as data, so that equal ones find the same compiled code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._C._functorch import _unwrap_for_grad, _wrap_for_grad
from torch._functorch.eager_transforms import enable_inplace_requires_grad, grad_increment_nesting
from torch._functorch.vmap import restore_vmap

from fxfarm.derived.trace import Function


def _replaced(values: Sequence[Any], positions: Sequence[int], others: Sequence[Any]) -> list[Any]:
    replacements = dict(zip(positions, others, strict=True))
    return [replacements.get(index, each) for index, each in enumerate(values)]


def _is_inexact(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


@dataclass(frozen=True)
class Vmap:
    """Gives the results, and then the dimension of the batch in each, or None."""

    dims: tuple[int | None, ...]
    randomness: str

    def __call__(self, function: Function, *args: Any) -> list[Any]:
        size = next(each.shape[dim] for each, dim in zip(args, self.dims, strict=True) if dim is not None)
        results, dims = restore_vmap(lambda *each: list(function(*each)), self.dims, size, self.randomness)(*args)
        return [*results, *dims]


@dataclass(frozen=True)
class Vjp:
    """Takes the arguments and then the gradients of some results. Gives those of some arguments, or None."""

    arguments: tuple[int, ...]
    results: tuple[int, ...]

    def __call__(self, function: Function, *values: Any) -> list[Any]:
        args, tangents = values[: -len(self.results)], values[-len(self.results) :]
        # `torch.func.vjp` would give zeros where eager's autograd gives None.
        with torch.enable_grad(), grad_increment_nesting() as level:
            with enable_inplace_requires_grad(True):
                leaves = [_wrap_for_grad(args[index], level).requires_grad_() for index in self.arguments]
            results = function(*_replaced(args, self.arguments, leaves))
            starts = [
                (results[i], each) for i, each in zip(self.results, tangents, strict=True) if results[i].requires_grad
            ]
            if not starts:
                return [None] * len(leaves)
            roots, tangents = zip(*starts, strict=True)
            gradients = torch.autograd.grad(roots, leaves, tangents, create_graph=True, allow_unused=True)
            return [None if each is None else _unwrap_for_grad(each, level) for each in gradients]


@dataclass(frozen=True)
class Jvp:
    """Takes the arguments and then the tangents of some. Gives that of each result, or None."""

    arguments: tuple[int, ...]

    def __call__(self, function: Function, *values: Any) -> list[Any]:
        args, tangents = values[: -len(self.arguments)], values[-len(self.arguments) :]
        has_tangent: list[bool] = []

        def differentiable(*primals: Any) -> list[Any]:
            results = function(*_replaced(args, self.arguments, primals))
            has_tangent.extend(map(_is_inexact, results))
            return [*filter(_is_inexact, results), primals[0]]  # There must be at least one.

        found = iter(torch.func.jvp(differentiable, tuple(args[index] for index in self.arguments), tangents)[1])
        return [next(found) if each else None for each in has_tangent]


@dataclass(frozen=True)
class Tracked:
    """Gives the results, and then whether each requires a gradient if these arguments do."""

    arguments: tuple[int, ...]

    def __call__(self, function: Function, *args: Any) -> list[Any]:
        leaves = [args[index].detach().requires_grad_() for index in self.arguments]
        with torch.enable_grad():
            results = function(*_replaced(args, self.arguments, leaves))
        detached = [each.detach() if isinstance(each, torch.Tensor) else each for each in results]
        return [*detached, *(getattr(each, "requires_grad", False) for each in results)]


Step = Vmap | Vjp | Jvp | Tracked
