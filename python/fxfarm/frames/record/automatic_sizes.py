"""Dynamo's memory of the sizes that a frame has seen, from which it decides what becomes dynamic."""

import copy
import types
from collections.abc import Collection
from typing import Any

import torch
from torch._dynamo import config, pgo
from torch._dynamo.variables.builder import record_automatic_dynamic

Memory = dict[str, Any]


def memory_of(code: types.CodeType, closure: Any) -> Memory:
    return pgo.get_code_state()[pgo.CodeId.make(code, closure)].automatic_dynamic


def what_varies(memory: Memory, name: str, value: Any) -> str:
    """If Dynamo saw `value` now. It changes nothing."""
    if not config.automatic_dynamic_shapes or not (name in memory or _marked_in(value)):
        return "nothing"
    merged = copy.copy(memory.get(name, pgo.FrameStateSizeEntry()))
    merged |= _entry_of(value)
    if not isinstance(value, torch.Tensor):
        return "the value" if merged.scalar is pgo.auto_dynamic else "nothing"
    if merged.size is pgo.auto_dynamic:
        return "all sizes"
    sizes = [f"size {dim}" for dim in range(value.dim()) if merged.is_size_dynamic(dim)]
    strides = [f"stride {dim}" for dim in range(value.dim()) if merged.is_stride_dynamic(dim)]
    return ", ".join(sizes + strides) or "nothing"


def remember(memory: Memory, name: str, value: Any) -> None:
    if config.automatic_dynamic_shapes:
        memory[name] |= _entry_of(value)
    else:
        memory[name] = _entry_of(value)


def _entry_of(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return pgo.FrameStateSizeEntry.make_scalar(value)
    # For a rank that has yet to hear from the others, Dynamo only returns the entry.
    waiting = types.SimpleNamespace(all_states=None, local_state=types.SimpleNamespace(automatic_dynamic={}))
    entry = record_automatic_dynamic(types.SimpleNamespace(distributed_state=waiting), "", value)
    if marked := _marked_in(value):  # Dynamo remembers those too.
        sizes = [pgo.auto_dynamic if dim in marked else pgo.auto_unset for dim in range(value.dim())]
        entry |= pgo.FrameStateSizeEntry.make_size(size=sizes)
    return entry


def _marked_in(value: Any) -> Collection[int]:
    return getattr(value, "_dynamo_dynamic_indices", ()) if isinstance(value, torch.Tensor) else ()
