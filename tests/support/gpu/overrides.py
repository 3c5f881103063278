"""Takes the place of ATen's CUDA kernels in PyTorch's dispatcher."""

import warnings
from functools import partial

import torch
from support.gpu.kernels import below_dispatcher, run_on_host
from support.gpu.ops import op_named
from torch._C import DispatchKey, DispatchKeySet
from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy

# Their CUDA kernels launch nothing.
LEFT_TO_PYTORCH = {
    "_efficientzerotensor",
    "_fused_sdp_choice",
    "_local_scalar_dense",
    "_nested_view_from_buffer",
    "_reshape_alias",
    "_use_cudnn_ctc_loss",
    "_use_miopen_ctc_loss",
    "as_strided",
    "empty",
    "empty_strided",
    "is_set_to",
    "record_stream",
    "resize_",
    "set_",
    "unfold",
    "view",
    "view_as_complex",
    "view_as_real",
}
# One kernel serves all devices, and launches without asking the dispatcher.
LAUNCHING_COMPOSITES = ["convolution", "_convolution", "ldexp.Tensor", "ldexp.out", "ldexp_"]
# Fast paths of kernels that serve all devices, and are made of other ops.
FAST_PATHS = ("_foreach_", "_chunk_cat", "_grouped_mm", "split_with_sizes_copy")

_libraries = []


def run_composite(op, args, kwargs):
    """These ops have no CPU kernel, so that key leads to the one for all devices."""
    return op.overload.redispatch(DispatchKeySet(DispatchKey.CPU), *args, **kwargs)


def run_copy(op, args, kwargs):
    to, source = args[:2]
    on_one_device = isinstance(source, torch.Tensor) and to.device == source.device
    needs_kernel = on_one_device and not _same_bytes(to, source)
    return (run_on_host if needs_kernel else run_composite)(op, args, kwargs)


def _same_bytes(to, source):
    forms = {(each.dtype, each.shape, each.is_conj(), each.is_neg()) for each in (to, source)}
    return len(forms) == 1 and to.is_contiguous() and source.is_contiguous()


def kernel(run, name, /, *args, **kwargs):
    with below_dispatcher():
        return run(op_named(name), args, kwargs)


def override_cuda_kernels():
    runners = {f"aten::{name}": run_on_host for name in LAUNCHING_COMPOSITES} | {"aten::copy_": run_copy}
    for name in torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"):
        namespace, packet = name.split(".")[0].split("::")
        if namespace == "aten" and packet not in LEFT_TO_PYTORCH:
            runners[name] = run_composite if packet.startswith(FAST_PATHS) else run_on_host

    # Dynamo would otherwise compile the kernels that run between its graphs.
    set_code_exec_strategy(kernel.__code__, _FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP))
    library = torch.library.Library("aten", "IMPL")
    _libraries.append(library)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name, run in runners.items():
            library.impl(name, partial(kernel, run, name), "CUDA", allow_override=True)
    torch.backends.cudnn.enabled = False
