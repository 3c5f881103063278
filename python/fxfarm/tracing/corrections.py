"""Calls that PyTorch traces otherwise than eager runs them."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._higher_order_ops import utils as higher_order
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from fxfarm import _runtime, releases
from fxfarm.capture.graph import nodes_of
from fxfarm.capture.writes import written_by
from fxfarm.errors import MistracedError
from fxfarm.patching import replaced, with_python_kernels
from fxfarm.tracing.draws import drawing_as_eager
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


def _one_hot(tensor: Any, num_classes: Any = -1) -> Any:
    """PyTorch 2.11 traces it without eager's checks."""
    torch.ops.aten._assert_async.msg((tensor >= 0).all(), "one_hot: Class values must be non-negative.")
    if not statically_known_true(num_classes == -1):
        is_known = (tensor < num_classes).all()
        torch.ops.aten._assert_async.msg(is_known, "one_hot: Class values must be smaller than num_classes.")
    return torch.nn.functional.one_hot(tensor, num_classes)


_EXPANDING = ("expand", "expand_as", "broadcast_to", "broadcast_tensors", "meshgrid")
_CORRECTIONS: dict[Any, Callable[..., Any]] = {
    torch.roll: _roll,
    torch.Tensor.roll: _roll,
    torch.Tensor.polygamma_: lambda self, n: self.copy_(self.polygamma(n)),
    **({torch.nn.functional.one_hot: _one_hot} if releases.IS_2_11 else {}),
}


class _Corrected(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], _types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if kwargs.get("out") is not None:
            return _write_out(func, args, kwargs)
        if args and _writes_list(func):
            return _write_list(func, args, kwargs)
        if getattr(func, "__name__", None) in _EXPANDING:
            return _expand(func, args, kwargs)
        return _CORRECTIONS.get(func, func)(*args, **kwargs)


def _expand(func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A write through an expanded view is traced as a sum of changes, which loses an infinity. A view is exact."""
    results, structure = pytree.tree_flatten(func(*args, **kwargs))
    sources = [each for each in pytree.tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    views = [
        source.view(result.shape) if statically_known_true(source.numel() == result.numel()) else result
        for source, result in zip(sources, results, strict=False)
    ]
    return pytree.tree_unflatten(views, structure)


def _write_out(func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Eager's `out` keeps its strides. In a trace it would take those of the result."""
    outs, structure = pytree.tree_flatten(kwargs["out"])
    results = [torch.empty_like(out) for out in outs]
    returned = func(*args, **kwargs | {"out": pytree.tree_unflatten(results, structure)})
    if any(out.shape != result.shape for out, result in zip(outs, results, strict=True)):
        raise MistracedError("the graph resizes a tensor by giving it as `out`")
    filled = {id(result): out.copy_(result) for out, result in zip(outs, results, strict=True)}
    return pytree.tree_map(lambda each: filled.get(id(each), each), returned)


def _write_list(func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Eager calls an op for each tensor, which counts the write. A trace does not."""
    written = [each for each in args[0] if not each.is_inference()]
    versions = [each._version for each in written]
    result = func(*args, **kwargs)
    if versions == [each._version for each in written]:
        torch.autograd.graph.increment_version(written)
    return result


def _writes_list(target: Any) -> bool:
    name = getattr(target, "__name__", "").partition(".")[0]
    return name.startswith("_foreach_") and name.endswith("_")


def calls_of(module: Any, *names: str) -> list[Any]:
    calls = (node for node in nodes_of(module) if node.op.startswith("call_"))
    return [node for node in calls if getattr(node.target, "__name__", str(node.target)).partition(".")[0] in names]


def _resizes_bytes(module: Any) -> bool:
    calls = calls_of(
        module, "interpolate", "upsample", "upsample_bilinear", "upsample_bilinear2d", "upsample_bicubic2d"
    )
    values = (node.meta.get("example_value", node.meta.get("val")) for node in calls)
    return any(getattr(value, "dtype", None) == torch.uint8 for value in values)


@functools.cache
def _kept_ops() -> frozenset[Any]:
    """Those that may raise, and those with graphs inside, which may also draw. The farm removes what it can of them."""
    packets = (getattr(torch.ops.aten, name) for name in _runtime.raising_ops())
    raising = (getattr(packet, overload) for packet in packets for overload in packet.overloads())
    with_graphs = (getattr(torch.ops.higher_order, name) for name in ("cond", "while_loop", "scan", "map_impl"))
    return frozenset({*raising, *with_graphs})


def _refuse_recurrent_dropout(module: Any) -> None:
    """PyTorch's trace of a recurrent network leaves out the dropout between its layers."""
    for node in calls_of(module, "lstm", "gru", "rnn_tanh", "rnn_relu"):
        plain = [arg for arg in node.args if isinstance(arg, int | float)]
        given = dict(zip(("has_biases", "num_layers", "dropout", "train"), plain, strict=False)) | node.kwargs
        if given.get("dropout") and given.get("train") and given.get("num_layers") != 1:
            raise MistracedError("the graph has a recurrent network with dropout between its layers")


def _check_body(check: Callable[..., None], body: Any, inputs: Any, name: str, pre_dispatch: bool) -> None:
    """PyTorch refuses its own form of a scan whose gradient needs a result, since the body then gives that twice."""
    if name != "scan" or higher_order.has_potential_input_alias_or_mutation(body, inputs, pre_dispatch)[1]:
        check(body, inputs, name, pre_dispatch)


def _needs_correcting(module: Any) -> bool:
    writes = [node for node in nodes_of(module) if written_by(node) is not None]
    if calls_of(module, *{each.__name__ for each in _CORRECTIONS}, *(_EXPANDING if writes else ())):
        return True
    return any("out" in node.kwargs or _writes_list(node.target) for node in writes)


@contextlib.contextmanager
def corrections(module: Any) -> Iterator[None]:
    """What to trace under."""
    _refuse_recurrent_dropout(module)
    with contextlib.ExitStack() as stack:
        if _needs_correcting(module):  # A mode slows every call.
            stack.enter_context(_Corrected())
        stack.enter_context(
            drawing_as_eager(calls_native_dropout=bool(calls_of(module, "native_dropout", "native_dropout_backward")))
        )
        if _resizes_bytes(module):  # PyTorch's formulas for these round otherwise than eager's kernels.
            bilinear, bicubic = torch.ops.aten.upsample_bilinear2d, torch.ops.aten.upsample_bicubic2d
            for op in (bilinear.vec, bilinear.default, bicubic.default):
                kernels = {key: each for key, each in op.py_kernels.items() if key == torch.DispatchKey.Meta}
                stack.enter_context(with_python_kernels(op, kernels))
        if calls_of(module, "scan"):
            check = functools.partial(_check_body, higher_order._check_alias_and_mutation)
            stack.enter_context(replaced(higher_order, "_check_alias_and_mutation", check))
        # These stay in the graph though their results are unused.
        kept = torch.fx.node._side_effectful_functions
        stack.callback(kept.difference_update, _kept_ops() - kept)
        kept.update(_kept_ops())
        stack.enter_context(releases.tracing_as_later_releases())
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
        if not (covers_all or is_backward(node)) and calls_of(module, "unfold"):
            raise MistracedError("the graph writes through an unfold whose windows leave elements out")
