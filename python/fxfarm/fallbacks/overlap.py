"""Dynamo does not guard on where inputs lie in memory. The runtime does, and hands this the calls that it refuses."""

import threading
import types
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch.fx._lazy_graph_module import _LazyGraphModule

from fxfarm.errors import FxfarmWarning
from fxfarm.fallbacks.uncompiled import Uncompiled
from fxfarm.ir.values import storage_of

_state = threading.local()


def _placement(args: tuple[Any, ...]) -> Hashable:
    """The sizes of the arguments, and the distances between those that share a storage."""
    starts: dict[int | None, int] = {}
    firsts: dict[int | None, int] = {}
    key: list[Hashable] = []
    for index, value in enumerate(args):
        if not isinstance(value, torch.Tensor) or value.layout is not torch.strided:
            key.append(None if isinstance(value, torch.Tensor) else value)
            continue
        storage = storage_of(value)
        distance = value.data_ptr() - starts.setdefault(storage, value.data_ptr())
        key.append((value.shape, value.stride(), firsts.setdefault(storage, index), distance))
    return tuple(key)


def _fresh_function(gm: Any) -> Any:
    """Dynamo keeps what it compiled by code object."""
    _LazyGraphModule.force_recompile(gm)  # Dynamo finds each node's hints by the line of the module's code.

    def run(*args: Any) -> Any:
        return gm(*args)

    return types.FunctionType(run.__code__.replace(), run.__globals__, closure=run.__closure__)


class Recompiler:
    """Compiles a graph again for each placement of its inputs."""

    #: Past this many placements, as with a window that slides over a buffer, compiling each costs more than it saves.
    LIMIT = 32

    def __init__(self, gm: Any, compile_function: Callable[[Any], Any], uncompiled: Uncompiled) -> None:
        self._gm = gm
        self._compile = compile_function
        self._uncompiled = uncompiled
        self._variants: dict[Hashable, Any] = {}

    def __call__(self, *args: Any, placed: Sequence[int]) -> Any:
        """`placed` are the positions of the inputs whose storage offsets the graph counts on."""
        if getattr(_state, "recompiling", False):
            return self._run_eagerly(args, "the tensors have separate storages over the same memory")
        key = (_placement(args), *(args[index].storage_offset() for index in placed))
        if key not in self._variants:
            if len(self._variants) >= self.LIMIT:
                if not self._uncompiled.needs_trace:
                    return self._run_eagerly(args, f"they have lain in more than {self.LIMIT} ways")
                del self._variants[next(iter(self._variants))]  # The passes need a trace of each placement anyway.
            self._variants[key] = self._compile(_fresh_function(self._gm))
        _state.recompiling = True
        try:
            return self._variants[key](*args)
        finally:
            _state.recompiling = False

    def _run_eagerly(self, args: tuple[Any, ...], cause: str) -> Any:
        message = f"fxfarm runs a graph eagerly, since it depends on where its inputs lie in memory, and {cause}"
        warnings.warn(message, FxfarmWarning, stacklevel=2)
        return self._uncompiled(*args)
