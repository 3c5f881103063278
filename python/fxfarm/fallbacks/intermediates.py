"""To autograd, a graph that AOTAutograd wraps is one node. If it returns `a` and computes `b` from it, the gradient of
`b` passes `a` unseen. A backward pass in which the program would see that raises, before anything has run.

A place is the position of a result, or that of a written argument, counted from the end.
"""

import functools
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.eval_frame import skip_code
from torch.autograd.graph import GradientEdge

from fxfarm.errors import UnsupportedError
from fxfarm.ir import Compiled

#: In a node's `metadata`: for each of its outputs, the calls and places that it stands for.
_RETURNED, _COMPUTED = "fxfarm intermediate", "fxfarm dependent"
#: The calls whose nodes are alive.
_calls: set[weakref.ref["_Call"]] = set()


def minding_intermediates(run: Compiled, dependents: Mapping[int, frozenset[int]], function: str) -> Compiled:
    """Wraps what AOTAutograd returns. `dependents` has, for a place, those that are computed from it."""
    if not dependents:
        return run
    _check_each_backward_pass()
    computed = frozenset[int]().union(*dependents.values())

    def call(*args: Any) -> Any:
        first = torch.autograd._get_sequence_nr()
        results = run(*args)
        record, values = _Call(dependents, function), (*results, *args)
        with torch._C.DisableTorchFunction():
            for place in dependents:
                record.watch(place, values[place])
            for place in computed:
                # A write to a view gives it another node, which still leads to that of its base.
                base = values[place]._base
                is_new = base is not None and base.grad_fn is not None and base.grad_fn._sequence_nr() >= first
                record.mark(_COMPUTED, place, base if is_new else values[place])
        _calls.add(weakref.ref(record, _calls.discard))
        return results

    return call


class _Call:
    """Its nodes own it, so it must own nothing that leads to them."""

    def __init__(self, dependents: Mapping[int, frozenset[int]], function: str) -> None:
        self._dependents, self._function = dependents, function
        self._watched: dict[int, tuple[weakref.ref[Any], weakref.ref[Any]]] = {}

    def mark(self, kind: str, place: int, tensor: Any) -> None:
        if tensor.grad_fn is not None:
            tensor.grad_fn.metadata.setdefault((kind, tensor.output_nr), []).append((self, place))

    def watch(self, place: int, tensor: Any) -> None:
        if tensor.grad_fn is not None:
            self.mark(_RETURNED, place, tensor)
            tensor.register_hook(id).remove()  # This makes the table of its hooks, which outlives the tensor.
            self._watched[place] = weakref.ref(tensor), weakref.ref(tensor._backward_hooks)

    def refuse_onlookers(self, roots: Sequence[GradientEdge]) -> None:
        for place, (tensor, hooks) in self._watched.items():
            if getattr(tensor(), "retains_grad", False):
                self.refuse_if_passed(place, roots, "retain_grad")
            elif not all(map(_ignores_its_gradient, (hooks() or {}).values())):
                self.refuse_if_passed(place, roots, "a hook")

    def refuse_if_passed(self, place: int, roots: Sequence[GradientEdge], onlooker: str) -> None:
        waiting, seen = [root[:2] for root in roots], set()
        for node, index in waiting:
            if node is None or (self, place) in _marks(_RETURNED, node, index):
                continue
            if any(call is self and other in self._dependents[place] for call, other in _marks(_COMPUTED, node, index)):
                raise UnsupportedError(
                    f"{onlooker} would miss a part of a tensor's gradient. A graph of {self._function} gives that "
                    "tensor and another that is computed from it, and autograd sees a graph with tensor subclasses, or "
                    "one that Inductor has built, as one node. Call torch._dynamo.graph_break() after the tensor is "
                    "computed, or compile the two parts apart"
                )
            if node not in seen:
                seen.add(node)
                waiting += node.next_functions


def _marks(kind: str, node: Any, index: int) -> Sequence[tuple[_Call, int]]:
    return node.metadata.get((kind, index), ())


def _ignores_its_gradient(hook: Any) -> bool:
    """FSDP hooks all results of a module, only to learn when its backward pass begins."""
    return str(getattr(getattr(hook, "func", hook), "__module__", "")).startswith("torch.distributed.fsdp.")


def _edges(values: Sequence[Any]) -> Iterator[GradientEdge]:
    for each in values:
        if isinstance(each, GradientEdge):
            yield each
        elif getattr(each, "grad_fn", None) is not None:
            yield GradientEdge(each.grad_fn, each.output_nr)


def _check(outputs: Sequence[Any], inputs: Sequence[Any]) -> None:
    with torch._C.DisableTorchFunction():
        roots = list(_edges(outputs))
        for node, index, *_ in _edges(inputs):
            for call, place in _marks(_RETURNED, node, index):
                call.refuse_if_passed(place, roots, "autograd.grad, or backward with inputs,")
        for alive in filter(None, (each() for each in _calls.copy())):
            alive.refuse_onlookers(roots)


@functools.cache
def _check_each_backward_pass() -> None:
    """No node can find out which gradients the engine has been asked for."""
    run_engine, check = torch.autograd._engine_run_backward, torch._dynamo.disable(_check)

    def check_and_run(
        outputs: Any, tangents: Any, retains: Any, creates: Any, inputs: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if _calls:
            check(outputs, inputs)
        return run_engine(outputs, tangents, retains, creates, inputs, *args, **kwargs)

    skip_code(check_and_run.__code__)
    torch.autograd._engine_run_backward = torch.autograd.graph._engine_run_backward = check_and_run
