"""Calls that PyTorch traces otherwise than eager runs them."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch._guards import detect_fake_mode
from torch._higher_order_ops.while_loop import while_loop_op
from torch._prims_common import suggest_memory_format
from torch.overrides import TorchFunctionMode

from fxfarm.errors import UnsupportedError
from fxfarm.tracing.graph import is_backward


def _roll(input: Any, shifts: Any, dims: Any = ()) -> Any:
    """Eager's is a `cat`, and so keeps an image channels-last."""
    shifts, dims = (value if isinstance(value, Sequence) else [value] for value in (shifts, dims))
    if suggest_memory_format(input) is torch.contiguous_format or not dims:
        return torch.roll(input, shifts, dims)
    for shift, dim in zip(shifts, dims, strict=True):
        size = input.size(dim)
        seam = (size - shift) % size
        input = torch.cat([input.narrow(dim, seam, size - seam), input.narrow(dim, 0, seam)], dim)
    return input


def _dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """Eager draws in the order of memory. In place, the trace would draw in the order of the indices."""
    if inplace and training and not input.is_contiguous():
        return input.copy_(F.dropout(input, p))
    return F.dropout(input, p, training, inplace)


_CORRECTIONS: dict[Any, Callable[..., Any]] = {torch.roll: _roll, torch.Tensor.roll: _roll, F.dropout: _dropout}


class _Corrected(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], _types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return _CORRECTIONS.get(func, func)(*args, **(kwargs or {}))


def _needs_correction(node: Any) -> bool:
    if node.target is F.dropout:
        return any(node.args[3:]) or bool(node.kwargs.get("inplace"))
    return node.target in ("roll", torch.roll)


@contextlib.contextmanager
def corrections(module: Any) -> Iterator[None]:
    """What to trace under."""
    nodes = [node for each in module.modules() if isinstance(each, torch.fx.GraphModule) for node in each.graph.nodes]
    with contextlib.ExitStack() as stack:
        if any(map(_needs_correction, nodes)):  # A mode slows every call.
            stack.enter_context(_Corrected())
        # A loop's gradient reads its count of turns. Without `fullgraph` that fails, and the loop runs eagerly.
        if any(node.target is while_loop_op for node in nodes) and (fake_mode := detect_fake_mode()):
            stack.callback(setattr, fake_mode, "allow_scalar_outputs", fake_mode.allow_scalar_outputs)
            fake_mode.allow_scalar_outputs = True
        yield


def refuse_writes_through_gaps(module: Any, traced: Any) -> None:
    """PyTorch undoes `unfold` with its gradient formula, which zeroes the elements that no window holds."""
    for node in traced.graph.find_nodes(op="call_function", target=torch.ops.aten.unfold_backward.default):
        _, sizes, dim, window, step = node.args
        length = sizes[dim] if sizes else 1
        covers_all = all(isinstance(each, int) for each in (length, window, step)) and (
            step <= window and (length - window) % step == 0
        )
        if not (covers_all or is_backward(node) or "unfold_backward" in module.code):
            raise UnsupportedError("the graph writes through an unfold whose windows leave elements out")
