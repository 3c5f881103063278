"""PyTorch calls this at the end of `import torch`. It lies outside the package, which most programs do not need."""

import functools
import importlib
import os
from typing import Any

SWITCH = "FXFARM_DEFAULT_BACKEND"


def install() -> None:
    import torch

    _load_before_lookup(torch._TorchCompileWrapper)
    text = os.environ.get(SWITCH, "").strip()
    if text.lower() in ("1", "true", "on"):
        torch.compile = _by_default(torch.compile)
    elif text.lower() not in ("", "0", "false", "off"):
        raise ValueError(f"the variable {SWITCH} takes 1 or 0, and not {text!r}")


def _by_default(compile: Any) -> Any:
    """Libraries name Inductor themselves when their user has chosen nothing."""
    import torch

    default_backend = getattr(torch.compiler, "get_default_backend", lambda: "inductor")  # PyTorch 2.11 has no other.

    @functools.wraps(compile)
    def compile_with_fxfarm(*args: Any, backend: Any = None, **kwargs: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling():  # There the function becomes part of the outer graph.
            backend = default_backend() if backend is None else backend
            backend = "fxfarm" if backend == "inductor" else backend
        return compile(*args, backend=backend, **kwargs)

    return compile_with_fxfarm


def _load_before_lookup(wrapper: Any) -> None:
    """To look up a name that it does not know yet, PyTorch imports all its own backends, which takes half a second."""
    usual = wrapper.__init__

    @functools.wraps(usual)
    def start(self: Any, backend: Any, *args: Any, **kwargs: Any) -> None:
        if backend == "fxfarm":
            importlib.import_module("fxfarm")
        usual(self, backend, *args, **kwargs)

    wrapper.__init__ = start
