"""Saved tensors that the graph writes to. Eager raises when a gradient needs one, and so must the backward graph."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import GraphModule

from fxfarm.capture.graph import attribute, graph_modules
from fxfarm.capture.prepare import copy_of

#: Autograd's own words.
COMPLAINT = "one of the variables needed for gradient computation has been modified by an inplace operation"


def _save(tensor: Any) -> tuple[Any, int]:
    return tensor, tensor._version


def _read(saved: tuple[Any, int]) -> Any:
    tensor, version = saved
    if tensor._version != version:
        message = f"{COMPLAINT}: a {tensor.dtype} tensor is at version {tensor._version}; expected version {version}"
        torch.ops.aten._assert_async.msg(torch.zeros((), dtype=torch.bool), message)
    return tensor


@contextlib.contextmanager
def raising_when_run() -> Iterator[None]:
    """To trace a forward pass under. Otherwise the trace raises, although the gradient may never be asked for."""
    was_tracing = torch._C._autograd._saved_tensors_hooks_set_tracing(False)
    try:
        with torch.autograd.graph.saved_tensors_hooks(_save, _read):
            yield
    finally:
        torch._C._autograd._saved_tensors_hooks_set_tracing(was_tracing)


def _custom_functions(gm: GraphModule) -> list[tuple[GraphModule, Any]]:
    target = torch.ops.higher_order.autograd_function_apply
    calls = ((each, each.graph.find_nodes(op="call_function", target=target)) for each in graph_modules(gm))
    return [(owner, node) for owner, nodes in calls for node in nodes if node.kwargs.get("saved_for_backward_idx")]


def with_checked_functions(gm: GraphModule) -> GraphModule:
    """PyTorch's trace of a custom function keeps what it saves with no check of versions."""
    if not _custom_functions(gm):
        return gm
    gm = copy_of(gm)
    for owner, call in _custom_functions(gm):
        forward, backward = (attribute(owner, node.target) for node in call.args[:2])
        _add_checks(forward.graph, backward.graph, call.kwargs["saved_for_backward_idx"])
    return gm


def _add_checks(forward: Any, backward: Any, positions: list[int]) -> None:
    saved: list[tuple[Any, int]] = []

    def save(*values: Any) -> None:
        saved[:] = [_save(each) for each in values if isinstance(each, torch.Tensor) and not each.is_inference()]

    def check() -> None:
        for each in saved:
            _read(each)

    _, kept = forward.output_node().args[0]
    with forward.inserting_before(forward.output_node()):
        forward.call_function(save, tuple(kept[position] for position in positions))
    with backward.inserting_before(next(node for node in backward.nodes if node.op != "placeholder")):
        backward.call_function(check)
