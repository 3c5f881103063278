"""Puts off the modules that `torch.compile` imports for tracing and debugging, until a frame has to be traced."""

import functools
from collections.abc import Callable
from importlib.metadata import EntryPoint
from typing import Any

from torch._dynamo import convert_frame, eval_frame
from torch._dynamo.backends import registry

# No backend holds it, since a pickle would look it up by the name that is replaced.
_wrap_for_debugging = eval_frame.get_compiler_fn


def install(is_ours: Callable[[Any], bool]) -> None:
    is_registered = convert_frame._is_registered_backend

    def get_compiler_fn(compiler: Any) -> Any:
        return _Backend(compiler) if is_ours(compiler) else _wrap_for_debugging(compiler)

    # As PyTorch's own search would leave it.
    registry._BACKENDS.setdefault("fxfarm", EntryPoint("fxfarm", "fxfarm.backend:backend", "torch_dynamo_backends"))
    eval_frame.get_compiler_fn = get_compiler_fn
    convert_frame._is_registered_backend = lambda compiler: is_ours(compiler) or is_registered(compiler)


def catch_up() -> None:
    """Before Dynamo traces, which thus finds PyTorch as it does with any other backend."""
    registry._lazy_import()


class _Backend:
    """Stands for Dynamo's `WrapBackendDebug`."""

    def __init__(self, compiler: Any) -> None:
        functools.wraps(compiler)(self)
        self._torchdynamo_orig_backend = compiler
        self.__name__ = getattr(compiler, "compiler_name", None) or compiler.__name__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _wrap_for_debugging(self._torchdynamo_orig_backend)(*args, **kwargs)
