"""`CallState`: all that tracing depends on beside the graph."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._functorch.config
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Node

from fxfarm import _runtime, releases
from fxfarm.capture import gpus
from fxfarm.capture.graph import Capture
from fxfarm.ir import Struct
from fxfarm.ir.values import dtype_name, storage_of
from fxfarm.reporting import warn_once

_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter, FakeTensor)
# Dynamo does not guard on where an input starts in its storage, and only these calls can tell.
_SEES_OFFSETS = re.compile(r"as_strided|storage_offset|\.set_\b|_reinterpret")

#: In bytes. On a GPU, Inductor counts on a parameter lying as it did when it compiled.
_ALIGNMENT = 16

# Each with PyTorch's default.
_SETTINGS: dict[str, tuple[Callable[[], Any], Any]] = {
    "autocast_cache": (torch.is_autocast_cache_enabled, True),
    "cache_key_tag": (lambda: torch.compiler.config.cache_key_tag, ""),
    "clamp_passes_ties": (lambda: releases.IS_2_11, False),
    "deterministic_warn_only": (torch.is_deterministic_algorithms_warn_only_enabled, False),
    "fill_uninitialized_memory": (torch._C._get_deterministic_fill_uninitialized_memory, True),
    "forward_ad_level": (lambda: torch.autograd.forward_ad._current_level, -1),
    "functorch_depth": (torch._C._functorch.get_dynamic_layer_stack_depth, 0),
    "inference_mode": (torch.is_inference_mode_enabled, False),
    "math_attention": (torch._C._get_math_sdp_enabled, True),
    "math_attention_in_half": (torch._C._get_math_sdp_allow_fp16_bf16_reduction, False),
    "mkldnn": (torch._C._get_mkldnn_enabled, True),
    "mkldnn_conv_precision": (lambda: torch._C._get_fp32_precision_getter("mkldnn", "conv"), "none"),
    "mkldnn_matmul_precision": (lambda: torch._C._get_fp32_precision_getter("mkldnn", "matmul"), "none"),
}
# The features that speed up large products of a dtype, the best last. The first word of that one is the setting.
_INSTRUCTIONS = {
    "mkldnn_byte_instructions": (torch.int8, ("avx512_vnni", "amx_int8")),
    "mkldnn_bfloat16_instructions": (torch.bfloat16, ("avx512_bf16", "amx_bf16")),
}
#: On Intel's processors, products of matrices with at least so many elements may go to ATen.
_FLOAT32_INSTRUCTIONS, _LARGE_MATRIX = "mkldnn_float32_instructions", 512 * 512
# Every entry of AOTAutograd's configuration counts, but for those about its own cache and its diagnostics.
_FUNCTORCH_ENTRIES = {
    name: entry
    for name, entry in torch._functorch.config._config.items()
    if not re.search("cache|debug|pareto|graph_format|donated_buffer|_ignore", name)
}


def sees_offsets(capture: Capture) -> bool:
    return any(_SEES_OFFSETS.search(target.name) for target in capture.targets.values())


def encode_state(placeholders: Sequence[Node], inputs: Sequence[Any], capture: Capture) -> Struct:
    """Call it after the graph is encoded. `inputs` are the real arguments of this call."""
    counts_offsets = sees_offsets(capture)
    first_users: dict[int | None, tuple[int, int]] = {}
    states = []
    for index, (node, value) in enumerate(zip(placeholders, inputs, strict=True)):
        state: Struct = {}
        if isinstance(value, torch.Tensor):
            state = _tensor_state(node, value, capture)
            if type(value) in _PLAIN_TENSORS and value.layout is torch.strided:
                state |= _storage_state(index, value, first_users)
                if counts_offsets and _start(value):
                    state["traits"].append(f"storage offset {_start(value) // value.itemsize}")
        states.append(state)
    return with_instructions({"inputs": states} | ambient_state(capture), inputs)


def with_instructions(state: Struct, inputs: Sequence[Any]) -> Struct:
    """Adds what this processor has for narrow dtypes and large matrices. Other graphs keep one key for a target."""
    if not (torch._C._get_mkldnn_enabled() and torch.backends.cpu.get_cpu_capability() == "AVX512"):
        return state
    dtypes = {each.dtype for each in inputs if isinstance(each, torch.Tensor) and each.is_cpu}
    if state["autocast"]:
        dtypes.add(torch.get_autocast_dtype("cpu"))
    has = torch.cpu.get_capabilities()
    used = {
        name: feature.partition("_")[0]
        for name, (dtype, features) in _INSTRUCTIONS.items()
        for feature in features
        if dtype in dtypes and has[feature]
    }
    if "Intel" in has.get("cpu_name", "") and torch.backends.mkl.is_available() and any(map(_is_large_matrix, inputs)):
        used[_FLOAT32_INSTRUCTIONS] = "intel"
    return state | {"settings": state["settings"] | used}


def _is_large_matrix(value: Any) -> bool:
    if not (isinstance(value, torch.Tensor) and value.is_cpu and value.dtype is torch.float32 and value.dim() >= 2):
        return False
    return type(count := value.numel()) is int and count >= _LARGE_MATRIX


def is_ambient(state: Struct, capture: Capture) -> bool:
    """Whether PyTorch's settings are now as `state` has them."""
    settings = {name: value for name, value in state["settings"].items() if not name.endswith("_instructions")}
    return ambient_state(capture).items() <= (state | {"settings": settings}).items()


def thaw_unwatched(state: Struct, inputs: Sequence[Any]) -> None:
    """Keeps `frozen` from the weights that each call would have to read in order to notice a change."""
    if releases.IS_2_11:
        warn_once("the option frozen has no effect with PyTorch 2.11, which does not tell of writes to a weight")
    for each, value in zip(state["inputs"], inputs, strict=True):
        if each.get("is_parameter") and not isinstance(value, FakeTensor):
            each["is_parameter"] = _runtime.can_watch(value)


def ambient_state(capture: Capture) -> Struct:
    """The part that belongs to no input."""
    gpu = capture.symbols.gpu
    return {
        "grad_enabled": torch.is_grad_enabled(),
        "default_dtype": dtype_name(torch.get_default_dtype()),
        "autocast": torch.is_autocast_enabled("cpu"),
        "autocast_dtype": dtype_name(torch.get_autocast_dtype("cpu")),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "flash_attention": torch._C._get_flash_sdp_enabled(),
        "settings": _settings(capture) | (gpus.settings_of(gpu) if gpu else {}),
    } | ({"device": gpu.type} if gpu else {})


def _tensor_state(node: Node, tensor: Any, capture: Capture) -> Struct:
    traits = []
    if not tensor.is_cpu and not capture.symbols.gpu:
        traits.append(f"device {tensor.device}")
        if tensor.layout is torch.strided and misalignment(tensor):
            traits.append("misaligned")
    if tensor.is_conj():
        traits.append("conj")
    if tensor.is_neg():
        traits.append("neg")
    if tensor.is_inference():
        traits.append("inference")
    if tensor.layout is not torch.strided:
        traits.append(str(tensor.layout).removeprefix("torch."))
    if type(tensor) not in _PLAIN_TENSORS:
        traits.append(f"subclass {type(tensor).__qualname__}")
        capture.note_opaque(f"the tensor subclass {type(tensor).__qualname__}")
    is_static = "_dynamo_static_input_type" in node.meta.get("tensor_dict", ())
    return {
        "requires_grad": tensor.requires_grad,
        "is_leaf": tensor.is_leaf,
        "is_parameter": is_static or isinstance(tensor, torch.nn.Parameter),
        "traits": traits,
    }


def _storage_state(index: int, tensor: Any, first_users: dict[int | None, tuple[int, int]]) -> Struct:
    start = _start(tensor)
    first, first_start = first_users.setdefault(storage_of(tensor), (index, start))
    return {} if first == index else {"shares_storage_with": first, "byte_distance": start - first_start}


def misalignment(tensor: Any) -> int:
    return _start(tensor) % _ALIGNMENT


def _start(tensor: Any) -> int:
    offset = tensor.storage_offset()
    return (offset if type(offset) is int else offset.node.hint or 0) * tensor.itemsize


def _settings(capture: Capture) -> dict[str, str]:
    settings = {name: str(value) for name, (read, default) in _SETTINGS.items() if (value := read()) != default}
    for name, entry in _FUNCTORCH_ENTRIES.items():
        value = getattr(torch._functorch.config, name, entry.default)
        if value == entry.default:
            continue
        if value is None or isinstance(value, int | float | str):
            settings[f"functorch.{name}"] = str(value)
        else:
            capture.note_opaque(f"torch._functorch.config.{name}")
    return settings
