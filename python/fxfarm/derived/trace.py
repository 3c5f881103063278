"""Traces a function of tensors and numbers to ATen's ops, with all gradients and transforms in it written out."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._C import DispatchKey
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo import compiled_autograd
from torch._dynamo.source import LocalSource
from torch._guards import TracingContext, active_fake_mode, tracing
from torch._prims_common import infer_size
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext

from fxfarm.capture.autocast import without_autocast
from fxfarm.errors import UnsupportedError
from fxfarm.ir.symbols import SYMBOLIC
from fxfarm.ir.values import storage_of
from fxfarm.patching import with_python_kernels

Function = Callable[..., Sequence[Any]]
#: The position of an argument, and a dimension. That of a number is 0.
Extent = tuple[int, int]


@dataclass
class Trace:
    #: It takes the function's arguments, with a 0-d tensor for a symbolic float. It gives the computed results.
    gm: GraphModule
    inputs: list[Any]
    fake_mode: Any
    #: The function's results, with `...` for each that is computed.
    results: list[Any]
    #: Whether the function has returned memory twice, or that of an argument. The graph gives a copy instead.
    returns_views: bool


def is_plain(tensor: Any) -> bool:
    is_special = tensor.is_nested or tensor.is_quantized or torch._C._functorch.is_legacy_batchedtensor(tensor)
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided and not is_special


def blank_like(tensor: Any) -> Any:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)


@contextlib.contextmanager
def apart_from_program() -> Iterator[None]:
    """A derived graph is made and run in the midst of a backward pass or a transform, and must see nothing of it."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch._functorch.pyfunctorch.temporarily_clear_interpreter_stack())
        stack.enter_context(torch.no_grad())
        stack.enter_context(without_autocast())
        hooks_were_off = torch._C._autograd._saved_tensors_hooks_set_tracing(True)
        stack.callback(torch._C._autograd._saved_tensors_hooks_set_tracing, hooks_were_off)
        if compiled_autograd.compiled_autograd_enabled:
            stack.enter_context(compiled_autograd._disable())
        yield


@contextlib.contextmanager
def keeping_zeros_fake() -> Iterator[None]:
    """Forward mode has tensors that are known to be zero. ATen's view of a fake one would lie on the meta device."""
    if active_fake_mode() is None:
        yield
        return
    view = torch.ops.aten.view.default
    kernels = view.py_kernels | {DispatchKey.ZeroTensor: _view_of_zeros}
    with with_python_kernels(view, kernels), enable_python_dispatcher():
        yield


def _view_of_zeros(zeros: Any, sizes: Sequence[Any]) -> Any:
    return torch._efficientzerotensor(infer_size(sizes, zeros.numel()), dtype=zeros.dtype, device=zeros.device)


def trace(function: Function, args: Sequence[Any], symbolic: Collection[Extent] = ()) -> Trace:
    fake_mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    inputs = [_stand_in(fake_mode, index, value, symbolic) for index, value in enumerate(args)]
    results: list[Any] = []
    views: list[Any] = []

    def computed(*values: Any) -> list[Any]:
        given = [
            (value.item() if isinstance(value, torch.Tensor) else arg) if isinstance(arg, float) else value
            for arg, value in zip(args, values, strict=True)
        ]
        storages, outputs = set(map(storage_of, values)) - {None}, []
        for result in function(*given):
            if isinstance(result, torch.Tensor):
                if storage_of(result) in storages:
                    views.append(result := result.clone())
                storages |= {storage_of(result)} - {None}
            is_computed = isinstance(result, (torch.Tensor, *SYMBOLIC))
            outputs += [result] * is_computed
            results.append(... if is_computed else result)
        return outputs

    with contextlib.ExitStack() as stack:
        stack.enter_context(tracing(TracingContext(fake_mode)))
        stack.enter_context(torch.autograd.set_detect_anomaly(False))
        stack.enter_context(torch.fx.traceback.preserve_node_meta())
        stack.enter_context(fake_mode)
        if symbolic:  # Many of ATen's own rules would fix the sizes.
            stack.enter_context(enable_python_dispatcher())
        gm = make_fx(computed)(*inputs)
    for node, value in zip(gm.graph.find_nodes(op="placeholder"), inputs, strict=True):
        node.meta["val"] = value
    _tidy(gm)
    return Trace(gm, inputs, fake_mode, results, bool(views))


def _stand_in(fake_mode: Any, index: int, value: Any, symbolic: Collection[Extent]) -> Any:
    source = LocalSource(f"argument_{index}")
    if isinstance(value, torch.Tensor):
        if not is_plain(value):
            raise UnsupportedError("it takes a tensor that is sparse, batched by autograd, or of a subclass")
        kinds = [DimDynamic.DUCK if (index, dim) in symbolic else DimDynamic.STATIC for dim in range(value.dim())]
        context = StatelessSymbolicContext(dynamic_sizes=kinds)
        return fake_mode.from_tensor(blank_like(value), source=source, symbolic_context=context)
    if (index, 0) not in symbolic:
        return value
    if isinstance(value, float):
        with fake_mode:
            return torch.empty((), dtype=torch.float64, device="cpu")
    if value < 2:
        return value
    symbol = fake_mode.shape_env.create_symbol(value, source, DimDynamic.DUCK)
    return fake_mode.shape_env.create_symintnode(symbol, hint=value, source=source)


def _tidy(gm: GraphModule) -> None:
    # Forward mode works out the shapes of its zeros on the meta device.
    for node in reversed(gm.graph.nodes):
        if node.op == "call_function" and not node.users and getattr(node.meta.get("val"), "is_meta", False):
            gm.graph.erase_node(node)
    # Autograd leaves one of these for each use of a saved result. The graph has no gradient, so they do nothing.
    for node in gm.graph.find_nodes(op="call_function", target=torch.ops.aten.detach.default):
        node.replace_all_uses_with(node.args[0])
        gm.graph.erase_node(node)
    gm.recompile()
