"""Gives hints to the backward ops that AOTAutograd leaves without any, or gives those of another region."""

import bisect
import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch._higher_order_ops import partitioner
from torch.fx import GraphModule, traceback
from torch.utils._pytree import tree_leaves

from fxfarm.capture.graph import attribute, graph_modules
from fxfarm.ir.origins import hints_of
from fxfarm.patching import replaced
from fxfarm.tracing.graph import is_backward

#: In `meta["custom"]` of a backward op in a branch or a loop. AOTAutograd overwrites the keys that forward ops have.
_OWN_HINTS = "fxfarm.own"
_CONTROL_FLOW = ("cond", "while_loop", "while_loop_stack_output", "scan", "associative_scan", "map_impl")


def complete_backward_hints(gm: GraphModule) -> None:
    """AOTAutograd gives none to sums of gradients, nor to the backward ops of a write through a view."""
    numbered = [node for node in gm.graph.nodes if "seq_nr" in node.meta]
    forward = {node.meta["seq_nr"]: node for node in reversed(numbered) if not is_backward(node)}
    numbers = sorted(forward)
    for node in filter(is_backward, gm.graph.nodes):
        if _sums_gradients(node):
            node.meta["custom"] = _shared_by_terms(node)
        elif "custom" not in node.meta and (place := bisect.bisect(numbers, node.meta.get("seq_nr", -1))):
            node.meta["custom"] = forward[numbers[place - 1]].meta.get("custom", {})
    _complete_bodies(gm)


def _complete_bodies(gm: GraphModule, in_backward: bool = False) -> None:
    for call, body in _bodies(gm):
        backward = in_backward or is_backward(call)
        around = hints_of(call, backward)
        for node in body.graph.nodes:
            custom = node.meta.get("custom", {})
            if _OWN_HINTS in custom:
                node.meta["custom"] = custom[_OWN_HINTS]
            elif is_backward(node) or not custom:
                node.meta["custom"] = _shared_by_terms(node) if _sums_gradients(node) else around
            else:
                node.meta["custom"] = hints_of(node, backward)
        _complete_bodies(body, backward)


def _sums_gradients(node: Any) -> bool:
    return bool(node.meta.get("is_gradient_acc") and node.all_input_nodes)


def _shared_by_terms(node: Any) -> dict[str, Any]:
    first, last = (hints_of(node.all_input_nodes[end], backward=True) for end in (0, -1))
    return dict(item for item in first.items() if item in last.items())


def _bodies(gm: GraphModule) -> Iterator[tuple[Any, GraphModule]]:
    """Each branch and loop body, with the node that calls it."""
    for call in gm.graph.nodes:
        if isinstance(call.target, torch._ops.HigherOrderOperator) and call.target.name() in _CONTROL_FLOW:
            attributes = (attribute(gm, node.target) for node in call.all_input_nodes if node.op == "get_attr")
            yield from ((call, body) for body in attributes if isinstance(body, GraphModule))


@contextlib.contextmanager
def hinting_bodies(module: Any) -> Iterator[None]:
    """To trace under. PyTorch differentiates a branch or a loop by calling its body, whose code has no metadata."""
    bodies = {body for gm in graph_modules(module) for _, body in _bodies(gm)}
    for body in bodies:
        body.forward = functools.partial(_run_body, body)
    try:
        with _keeping_metadata_in_scans() if bodies else contextlib.nullcontext():
            yield
    finally:
        for body in bodies:
            del body.forward


@contextlib.contextmanager
def _keeping_metadata_in_scans() -> Iterator[None]:
    """PyTorch traces the joint graph of a scan's body again, and then its backward half, by calling their code."""
    trace, partition = partitioner.materialize_as_graph, partitioner.HopJointGraph.partition

    def interpreted(gm: GraphModule) -> GraphModule:
        # Its gradients are written out. In grad mode, PyTorch would differentiate a scan inside it once more.
        gm.forward = torch.no_grad()(lambda *inputs: torch.fx.Interpreter(gm).run(*inputs))
        return gm

    def halves_of(*args: Any) -> Any:
        halves = partition(*args)
        interpreted(halves.bw_gm)
        return halves

    with (
        replaced(partitioner, "materialize_as_graph", lambda *args, **kw: interpreted(trace(*args, **kw))),
        replaced(partitioner.HopJointGraph, "partition", halves_of),
    ):
        yield


def _run_body(body: GraphModule, *args: Any) -> Any:
    # From each of autograd's sequence numbers on, the node that ran, in `body` or in a graph nested in it.
    numbers: list[int] = []
    nodes: list[Any] = []
    set_current_meta = traceback.set_current_meta

    def note(node: Any) -> None:
        numbers.append(torch.autograd._get_sequence_nr())
        nodes.append(node)

    @contextlib.contextmanager
    def noting(node: Any, *rest: Any) -> Iterator[None]:
        enclosing = nodes[-1] if nodes else node
        note(node)
        with set_current_meta(node, *rest):
            yield
        note(enclosing)

    with replaced(traceback, "set_current_meta", noting):
        results = torch.fx.Interpreter(body).run(*args)
    waiting, seen = [result.grad_fn for result in tree_leaves(results) if isinstance(result, torch.Tensor)], {None}
    while waiting:
        step = waiting.pop()
        if step not in seen and (place := bisect.bisect(numbers, step._sequence_nr())):
            seen.add(step)
            _hint_step(step, hints_of(nodes[place - 1], backward=True))
            waiting += [earlier for earlier, _ in step.next_functions]
    return results


def _hint_step(step: Any, hints: dict[str, Any]) -> None:
    def enter(*_: Any) -> None:
        traceback.get_current_meta()["custom"] = {_OWN_HINTS: hints}

    def leave(*_: Any) -> None:
        traceback.get_current_meta().pop("custom", None)

    step.register_prehook(enter)
    step.register_hook(leave)
