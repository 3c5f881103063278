"""What a request for a GPU says of it. Nothing here names its index, so all ranks of a cluster share a key."""

import contextlib
import warnings
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg
from torch.nn.attention import SDPBackend

from fxfarm import _runtime
from fxfarm.errors import UnsupportedError, UsageError
from fxfarm.releases import IS_2_11

#: A keyword that a call of `scaled_dot_product_attention` gets in the IR, for the native tracer.
ATTENTION_KERNEL = "gpu_kernel"
#: Those whose graphs a stored frame may have.
DEVICE_TYPES = ("cpu", "cuda")


def target_of(gpu: torch.device | None) -> str:
    if gpu is None:
        return _runtime.host_target()
    if torch.version.cuda is None:
        raise UnsupportedError("fxfarm's kernels are for NVIDIA's GPUs, and this PyTorch is for others")
    try:
        return _runtime.target_named(_architecture(gpu))
    except UsageError:
        raise UnsupportedError(f"fxfarm's kernels need a GPU of sm_80 or later, not {_architecture(gpu)}") from None


def _architecture(gpu: torch.device) -> str:
    return "sm_{}{}".format(*torch.cuda.get_device_capability(gpu))


def settings_of(gpu: torch.device) -> dict[str, str]:
    """Those by which eager chooses ops on a GPU. Others, such as the precision of products, are read as an op runs."""
    backends = torch.backends.cuda
    attention = (backends.mem_efficient_sdp_enabled(), backends.cudnn_sdp_enabled(), torch._C._get_sdp_priority_order())
    cudnn = torch.backends.cudnn
    return {
        "cuda_capability": _architecture(gpu),
        "cuda_attention": str(attention),
        "cudnn": str(cudnn.enabled and (cudnn.version(), cudnn.deterministic)),
    } | ({"cuda_autocast": str(torch.get_autocast_dtype("cuda"))} if torch.is_autocast_enabled("cuda") else {})


def current_gpu() -> str | None:
    """Dynamo's bytecode asks for its stream before any graph, even one on the CPU."""
    return str(torch.accelerator.current_stream().device) if torch.accelerator.is_available() else None


def settle_attention_order() -> None:
    """At a process's first attention on some GPUs, PyTorch puts cuDNN first among its kernels."""
    heads, keys = torch.empty(1, 1, 1, 8, device="cpu"), torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(RuntimeError):  # No kernel may fit.
        torch.ops.aten._fused_sdp_choice.default.redispatch(keys, heads, heads, heads)


def attention_kernel(call: Node) -> str | None:
    """Eager's choice for a call of attention on a GPU. Dynamo has made it too, so it adds no guard."""
    if call.target is not torch.nn.functional.scaled_dot_product_attention:
        return None
    args: Any
    args, kwargs = map_arg((call.args, call.kwargs), lambda operand: operand.meta.get("example_value"))
    query = args[0] if args else kwargs.get("query")
    if query is None or not query.is_cuda or torch.is_autocast_enabled("cuda"):
        return None
    # A fake tensor would send the question to the kernel for the meta device.
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    with torch.no_grad() if not call.meta["example_value"].requires_grad else torch.enable_grad():
        try:
            kernel = SDPBackend(torch.ops.aten._fused_sdp_choice.default.redispatch(keys, *args, **kwargs))
        except RuntimeError:
            return None  # It has none, for operands that only autocast makes alike.
    # PyTorch 2.11 gives cuDNN no infinity in a mask, and so attends to all of a row that is wholly masked.
    return f"{kernel.name} with a finite mask" if IS_2_11 and kernel == SDPBackend.CUDNN_ATTENTION else kernel.name
