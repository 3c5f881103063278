"""Types, arguments and constants, from PyTorch's objects to the IR."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils._python_dispatch import _disable_current_modes

from fxfarm.errors import NotOnCpuError, UnsupportedError
from fxfarm.ir import Arg, Struct
from fxfarm.ir.symbols import SYMBOLIC, SymbolTable

_DTYPE_NAMES = {
    getattr(torch, name): name
    for name in (
        *("float32", "float64", "float16", "bfloat16", "bool", "uint8", "int8", "int16", "int32", "int64"),
        *("uint16", "uint32", "uint64", "complex32", "complex64", "complex128"),
        *("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"),
    )
}
_NUMBER_DTYPES = {
    bool: "bool",
    int: "int64",
    float: "float64",
    torch.SymBool: "bool",
    torch.SymInt: "int64",
    torch.SymFloat: "float64",
}
_INT64 = range(-(2**63), 2**63)
# Four times as fast as a fake tensor's own property.
_layout_of = torch.Tensor.layout.__get__


def dtype_name(dtype: Any) -> str:
    if dtype not in _DTYPE_NAMES:
        raise UnsupportedError(f"fxfarm does not know the dtype {dtype}")
    return _DTYPE_NAMES[dtype]


def is_plain(value: Any) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout is torch.strided and not value.is_nested


def storage_of(value: Any) -> int | None:
    """Equal for tensors that share a storage. None for anything but a strided tensor."""
    if not isinstance(value, torch.Tensor) or value.layout is not torch.strided:
        return None
    while torch._C._functorch.is_functorch_wrapped_tensor(value) and not torch._is_functional_tensor(value):
        value = torch._C._functorch.get_unwrapped(value)
    return int(value.untyped_storage()._cdata)


def encode_type(value: Any, symbols: SymbolTable, root: Any = None) -> Struct:
    """The `Type` of an example value. For an input, or a view of one, `root` is that input."""
    if isinstance(value, torch.Tensor):
        return _tensor_type(value, symbols, root)
    if type(value) in _NUMBER_DTYPES:
        return {"kind": "number", "dtype": _NUMBER_DTYPES[type(value)], "value": symbols.encode(value)}
    return {"kind": "none" if value is None else "object"}


def _tensor_type(tensor: Any, symbols: SymbolTable, root: Any) -> Struct:
    if tensor.is_nested:
        raise UnsupportedError("the graph has a nested tensor")
    encode = symbols.encode
    is_symbolic = tensor._has_symbolic_sizes_strides
    sizes = [*map(encode, tensor.shape)] if is_symbolic else [*tensor.shape]
    result: Struct = {"dtype": dtype_name(tensor.dtype), "sizes": sizes} | placement_of(tensor, symbols)
    if _layout_of(tensor) is not torch.strided:
        return result | {"strides": [0] * len(sizes), "exotic": True}
    result["strides"] = [*map(encode, tensor.stride())] if is_symbolic else [*tensor.stride()]
    if root is not tensor:
        offset = tensor.storage_offset()
        if root is not None:
            start = root.storage_offset()
            offset -= start if root.itemsize == tensor.itemsize else start * root.itemsize // tensor.itemsize
        if type(offset) is not int or offset:
            result["offset"] = encode(offset)
    if tensor.is_conj() or tensor.is_neg():
        result["exotic"] = True
    return result


def placement_of(tensor: Any, symbols: SymbolTable) -> Struct:
    """The fields of a `Type` that tell its device."""
    return {"on_host": True} if symbols.gpu and tensor.device.type == "cpu" else {}


def check_device(device: torch.device, symbols: SymbolTable) -> None:
    """Raises unless the program may have tensors there."""
    gpu = symbols.gpu
    if device.type == "cpu" or (gpu and device.type == gpu.type and device.index in (gpu.index, None)):
        return
    raise UnsupportedError(f"the graph has tensors on {gpu} and on {device}") if gpu else NotOnCpuError(device.type)


def encode_number(number: Any, symbols: SymbolTable) -> Arg:
    """The `Arg` of a symbolic number, which is a plain one if it has been specialised."""
    expr = symbols.encode(number)
    if isinstance(expr, int):
        return {torch.SymBool: bool, torch.SymFloat: float}.get(type(number), int)(expr)
    return expr[1] if expr[0] == "real" else {"expr": expr}


def encode_arg(value: Any, symbols: SymbolTable, other: Callable[[Any], Arg]) -> Arg:
    """The `Arg` of plain data, with tuples as lists. `other` encodes, or refuses, FX nodes and everything else."""
    kind = type(value)
    if value is None or kind in (bool, float, str, bytes):
        return value
    if kind is int:
        if value not in _INT64:
            raise UnsupportedError(f"the integer {value} does not fit in 64 bits")
        return value
    if isinstance(value, list | tuple):
        return [encode_arg(item, symbols, other) for item in value]
    if kind in SYMBOLIC:
        return encode_number(value, symbols)
    if kind is torch.dtype:
        return {"dtype": dtype_name(value)}
    if kind is torch.device:
        return {"device": [value.type]}
    if kind in (torch.layout, torch.memory_format):
        return {kind.__name__: [str(value).removeprefix("torch.")]}
    if kind is complex:
        return {"complex": [value.real, value.imag]}
    return other(value)


def constant_bytes(tensor: Any) -> bytes:
    """The argument of `fxfarm.constant`: the elements of a real tensor in row-major order."""
    if tensor.layout is not torch.strided or tensor.is_meta or tensor.is_quantized:
        raise UnsupportedError("the graph has a constant that is not a strided tensor")
    with unset_fake_temporarily(), _disable_current_modes():
        plain = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
        return ctypes.string_at(plain.data_ptr(), plain.nbytes) if plain.numel() else b""
