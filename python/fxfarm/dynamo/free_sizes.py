"""Keeps Dynamo from two kinds of guards on symbolic sizes that the compiled code does not need."""

import contextvars
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental import _config as shape_config

_active = contextvars.ContextVar("fxfarm_free_sizes", default=False)


def with_free_sizes(compiled: Callable[..., Any]) -> Callable[..., Any]:
    """`compiled` must check the sizes of its arguments itself, as an exported module does."""
    _wrap_choice_of_convolution()
    # Otherwise sizes that happen to be equal in the first call must be equal in all.
    keep_sizes_apart = shape_config._make_closure_patcher(use_duck_shape=False)

    @functools.wraps(compiled)
    def run(*args: Any, **kwargs: Any) -> Any:
        revert, token = keep_sizes_apart(), _active.set(True)
        try:
            return compiled(*args, **kwargs)
        finally:
            _active.reset(token)
            revert()

    return run


@functools.cache
def _wrap_choice_of_convolution() -> None:
    """A fake convolution guards on what picks eager's kernel, such as a batch of 16, to learn its result's layout."""
    select = torch._C._select_conv_backend

    def select_without_guards(input: Any, weight: Any, *args: Any, **kwargs: Any) -> Any:
        shape_env = getattr(getattr(input, "fake_mode", None), "shape_env", None)
        # All kernels make a contiguous result of contiguous operands.
        if not _active.get() or shape_env is None or not (_is_row_major(input) and _is_row_major(weight)):
            return select(input, weight, *args, **kwargs)
        with shape_env.suppress_guards():
            return select(input, weight, *args, **kwargs)

    torch._C._select_conv_backend = select_without_guards


def _is_row_major(tensor: Any) -> bool:
    """With a dimension of size 1, a contiguous tensor may pass for channels-last too."""
    return tensor.is_contiguous() and torch._prims_common.suggest_memory_format(tensor) is torch.contiguous_format
