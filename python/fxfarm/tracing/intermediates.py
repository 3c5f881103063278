"""Finds the results of a graph from which others are computed. fallbacks/intermediates.py says why they matter."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._functorch import aot_autograd

from fxfarm.patching import replaced
from fxfarm.tracing.parts import Slot, downstream_first, edges_of


@contextlib.contextmanager
def finding_intermediates(dependents: dict[int, frozenset[int]]) -> Iterator[None]:
    """Around a call of AOTAutograd, whose first trace fills in `dependents`."""
    describe, is_first = aot_autograd.create_aot_state, True

    def describe_and_find(stack: Any, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        nonlocal is_first
        if is_first:
            function, is_first = functools.partial(_run_and_find, function, dependents), False
        return describe(stack, function, *args, **kwargs)

    with replaced(aot_autograd, "create_aot_state", describe_and_find):
        yield


def _run_and_find(function: Callable[..., Any], dependents: dict[int, frozenset[int]], *args: Any) -> Any:
    old = {_slot_of(each) for each in args} | {None}
    results = function(*args)
    places = (*enumerate(results), *enumerate(args, -len(args)))
    slots = {place: slot for place, each in places if (slot := _slot_of(each)) and slot not in old}
    if len(slots) < 2:
        return results
    #: For each step, the places whose gradients reach it.
    reaching: dict[Any, set[int]] = collections.defaultdict(set)
    later: dict[Slot, set[int]] = {slot: set() for slot in slots.values()}
    for place, slot in slots.items():
        reaching[slot[0]].add(place)
        later[slot].add(place)  # A view that is returned twice comes back as two tensors.
    for step in downstream_first([*later]):
        for edge in edges_of(step):
            reaching[edge[0]] |= reaching[step]
            later.get(edge, set()).update(reaching[step])
    others = {place: frozenset(later[slot] - {place}) for place, slot in slots.items()}
    dependents.update((place, each) for place, each in others.items() if each)
    return results


def _slot_of(value: Any) -> Slot | None:
    return (value.grad_fn, value.output_nr) if isinstance(value, torch.Tensor) and value.grad_fn else None
