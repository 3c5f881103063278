"""Traces the backward pass with a junction wherever a gradient enters another part. ir/parts.hpp explains them."""

import contextlib
import functools
import graphlib
import itertools
import re
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from fxfarm.errors import MistracedError
from fxfarm.ir.junctions import CALLER, JUNCTION
from fxfarm.patching import replaced
from fxfarm.tracing.observed import Observed

#: A step of autograd's graph, and the number of one of the gradients that it takes.
Slot = tuple[Any, int]

#: These steps take zeros for a gradient that is missing. The others leave out its terms, which may be infinite.
_FILLS_IN_ZEROS = re.compile("Split|Unbind|Rnn|Lstm|CppNode|CppFunction")


def edges_of(step: Any) -> list[Slot]:
    return [edge for edge in step.next_functions if edge[0] is not None]


def downstream_first(roots: Sequence[Slot]) -> list[Any]:
    earlier: dict[Any, list[Any]] = {}
    waiting = [step for step, _ in roots]
    while waiting:
        if (step := waiting.pop()) not in earlier:
            earlier[step] = [other for other, _ in edges_of(step)]
            waiting += earlier[step]
    return [*graphlib.TopologicalSorter(earlier).static_order()][::-1]


def _is_separable(step: Any) -> bool:
    return not isinstance(step, torch.autograd.function.BackwardCFunction) and not _FILLS_IN_ZEROS.search(step.name())


class Parts:
    """Hooks send each term that enters a part through a junction of its own. `join` then makes one of each slot's."""

    def __init__(self) -> None:
        #: By the position of an input that requires a gradient among those that do.
        self.of_gradients: list[int] = []
        self.is_one = True
        self._of_slots: dict[Slot, int] = {}
        #: Until `join`, a junction names its slot by an index into this, in place of its part.
        self._slots: dict[Slot, int] = {}
        self._sums: dict[tuple[Slot, int], Any] = {}

    @contextlib.contextmanager
    def tracing(self, forward: Observed) -> Iterator[None]:
        """Stands in for the call of `torch.autograd.grad` that follows `forward`."""
        grad, thread = torch.autograd.grad, threading.get_ident()

        def intercept(outputs: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
            if not forward.has_returned or threading.get_ident() != thread:
                return grad(outputs, inputs, *args, **kwargs)
            forward.has_returned = False
            roots = forward.roots(outputs)
            tangents = self._prepare([*roots.values()], [kwargs["grad_outputs"][each] for each in roots], inputs)
            return grad([*roots.values()], inputs, tangents, allow_unused=True) if roots else [None] * len(inputs)

        def note(step: Any, materializes: bool) -> None:
            step.materialize_grads = materializes
            step.fxfarm_sees_missing = not materializes

        with (
            replaced(torch.autograd, "grad", intercept),
            replaced(torch.autograd.function.FunctionCtx, "set_materialize_grads", note),
        ):
            yield

    def _prepare(self, roots: list[Any], tangents: list[Any], inputs: Sequence[Any]) -> list[Any]:
        slots = [(root.grad_fn, root.output_nr) for root in roots]
        self.is_one = len(roots) < 2
        if not self.is_one:
            self._divide(slots)
            leaves = {id(step.variable): (step, index) for step, index in self._of_slots if hasattr(step, "variable")}
            ends = (leaves.get(id(each), (each.grad_fn, each.output_nr)) for each in inputs)
            self.of_gradients = [self._of_slots.get(slot, -1) for slot in ends]
        with torch.no_grad():
            return [self._junction(tangent, CALLER, slot) for tangent, slot in zip(tangents, slots, strict=True)]

    def _divide(self, roots: list[Slot]) -> None:
        numbers: dict[frozenset[Slot], int] = {}
        further_numbers = itertools.count(2**30)
        #: For each step and each of its slots, what reaches the steps that send it a term.
        senders: dict[Any, dict[int, set[frozenset[Slot]]]] = {}
        for step, index in roots:
            senders.setdefault(step, {})[index] = {frozenset([(step, index)])}
        for step in downstream_first(roots):
            reaches = {index: frozenset().union(*each) for index, each in senders[step].items()}
            if getattr(step, "fxfarm_sees_missing", False) and len(set(reaches.values())) > 1:
                raise MistracedError("a custom op's gradient depends on which of its results a loss uses")
            if not _is_separable(step):
                reaches = dict.fromkeys(reaches, frozenset().union(*reaches.values()))
            for index, reach in reaches.items():
                # The terms of an input's gradient need not wait for any other work.
                is_final_sum = not step.next_functions and len(senders[step][index]) > 1
                part = next(further_numbers) if is_final_sum else numbers.setdefault(reach, len(numbers))
                self._of_slots[step, index] = part
            for other, index in edges_of(step):
                senders.setdefault(other, {}).setdefault(index, set()).update(reaches.values())
            parts = {index: self._of_slots[step, index] for index in reaches}
            step.register_hook(functools.partial(self._hand_over, step, parts))

    def _hand_over(self, step: Any, parts: dict[int, int], outgoing: Any, incoming: Any) -> tuple[Any, ...]:
        distinct = sorted(set(parts.values()))
        totals: list[Any] = [None] * len(outgoing)
        for part in distinct:
            own = [each if parts.get(index) == part else None for index, each in enumerate(incoming)]
            terms = outgoing if len(distinct) == 1 else _call(step, own)
            for position, (slot, term) in enumerate(zip(step.next_functions, terms, strict=True)):
                if term is None or outgoing[position] is None or slot[0] is None:
                    continue
                if self._of_slots[slot] != part:
                    term = self._junction(term, part, slot)
                totals[position] = term if totals[position] is None else totals[position] + term
        return tuple(totals)

    def _junction(self, term: Any, source: int, slot: Slot) -> Any:
        # What one part sends is added up there, as it comes. A slot's latest junction from a part has it all.
        if (slot, source) in self._sums:
            term = self._sums[slot, source] + term
        self._sums[slot, source] = term
        return JUNCTION([term], [source], self._slots.setdefault(slot, len(self._slots)))

    def join(self, graph: Any) -> None:
        by_slot: dict[int, list[Any]] = {}
        for node in graph.find_nodes(op="call_function", target=JUNCTION):
            by_slot.setdefault(node.args[2], []).append(node)
        for slot, index in self._slots.items():
            *earlier, last = by_slot[index]
            if self.is_one:
                last.replace_all_uses_with(last.args[0][0])
                graph.erase_node(last)
                continue
            terms = {node.args[1][0]: node.args[0][0] for node in (*earlier, last)}
            last.args = ([*terms.values()], [*terms], self._of_slots[slot])
            for node in earlier:
                _leave_out_of_sum(node)


def _call(step: Any, gradients: list[Any]) -> Sequence[Any]:
    """Runs a step on some of its gradients, as autograd's engine would."""
    results = step(*gradients)
    results = results if isinstance(results, tuple) else (results,)
    fitted = []
    for (other, index), result in zip(step.next_functions, results, strict=True):
        wanted = other._input_metadata[index] if other is not None and result is not None else None
        fitted.append(wanted and result.sum_to_size(wanted.shape).to(wanted.dtype))
    return fitted


def _leave_out_of_sum(term: Any) -> None:
    for addition in list(term.users):
        (other,) = (each for each in addition.args if each is not term)
        if other.target is JUNCTION:  # What follows counts on the strides of the sum.
            other.meta["val"] = addition.meta["val"]
        addition.replace_all_uses_with(other)
        term.graph.erase_node(addition)
    term.graph.erase_node(term)
