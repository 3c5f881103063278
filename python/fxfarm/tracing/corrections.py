"""Calls that PyTorch traces otherwise than eager runs them."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch._guards import detect_fake_mode
from torch._prims_common import compute_elementwise_output_logical_to_physical_perm, invert_perm, suggest_memory_format
from torch.overrides import TorchFunctionMode

from fxfarm.capture.graph import example_value, graph_modules
from fxfarm.errors import MistracedError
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


def _in_memory_order(function: Callable[..., Any]) -> Callable[..., Any]:
    """Eager draws noise in the order of memory, and the trace of `function` would in the order of the indices."""

    def corrected(input: Any, *args: Any, **kwargs: Any) -> Any:
        if input.is_contiguous() or any(isinstance(each, torch.Tensor) for each in (*args, *kwargs.values())):
            return function(input, *args, **kwargs)
        order = compute_elementwise_output_logical_to_physical_perm(input)[0]
        permuted = input.permute(order)
        result = function(permuted, *args, **kwargs)
        return input if result is permuted else result.permute(invert_perm(order))

    return corrected


_NOISES = (F.alpha_dropout, torch.alpha_dropout, torch.alpha_dropout_, torch.dropout_, torch.Tensor.bernoulli_)
_CORRECTIONS: dict[Any, Callable[..., Any]] = {torch.roll: _roll, torch.Tensor.roll: _roll} | {
    function: _in_memory_order(function) for function in (F.dropout, *_NOISES)
}


class _Corrected(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], _types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return _CORRECTIONS.get(func, func)(*args, **(kwargs or {}))


def _needs_correction(node: Any) -> bool:
    if node.target is F.dropout:
        return any(node.args[3:]) or bool(node.kwargs.get("inplace"))
    return node.target in ("roll", "bernoulli_", torch.roll, *_NOISES)


def _nodes_of(module: Any) -> Iterator[Any]:
    return (node for each in graph_modules(module) for node in each.graph.nodes)


def _calls(module: Any, *names: str) -> list[Any]:
    calls = (node for node in _nodes_of(module) if node.op.startswith("call_"))
    return [node for node in calls if getattr(node.target, "__name__", str(node.target)).partition(".")[0] in names]


@contextlib.contextmanager
def corrections(module: Any) -> Iterator[None]:
    """What to trace under."""
    with contextlib.ExitStack() as stack:
        if any(map(_needs_correction, _nodes_of(module))):  # A mode slows every call.
            stack.enter_context(_Corrected())
        # Tracing `x[n]`, a loop's gradient or that of `x[mask] = y` meets sizes that depend on data, although Dynamo
        # saw none. Without `fullgraph` they are not allowed.
        if shape_env := getattr(detect_fake_mode(), "shape_env", None):
            stack.callback(setattr, shape_env, "settings", shape_env.settings)
            allowed = {"allow_scalar_outputs": True, "allow_dynamic_output_shape_ops": True}
            shape_env.settings = dataclasses.replace(shape_env.settings, **allowed)
        yield


def refuse_writes_through_gaps(module: Any, traced: Any) -> None:
    """PyTorch undoes `unfold` with its gradient formula, which zeroes the elements that no window holds."""
    for node in traced.graph.find_nodes(op="call_function", target=torch.ops.aten.unfold_backward.default):
        _, sizes, dim, window, step = node.args
        length = sizes[dim] if sizes else 1
        covers_all = all(isinstance(each, int) for each in (length, window, step)) and (
            step <= window and (length - window) % step == 0
        )
        if not (covers_all or is_backward(node)) and _calls(module, "unfold"):
            raise MistracedError("the graph writes through an unfold whose windows leave elements out")


def refuse_lost_offsets(module: Any, inputs: Sequence[Any], written: Sequence[int]) -> None:
    """An offset counts from the start of the storage. A trace forgets where in it a written or scattered tensor lay."""
    calls = _calls(module, "as_strided", "as_strided_", "as_strided_copy")
    views = [node for node in calls if (*node.args[3:], node.kwargs.get("storage_offset"))[0] is not None]
    if not views:
        return
    scattered = (example_value(node.args[0]) for node in _calls(module, "as_strided_scatter") if node.args)
    moved = (*(inputs[index] for index in written), *scattered)
    if any(isinstance(each, torch.Tensor) and each.storage_offset() != 0 for each in moved):
        raise MistracedError("the graph gives as_strided an offset, and writes to a tensor that has one of its own")
