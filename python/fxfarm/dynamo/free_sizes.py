"""Keeps Dynamo from guards on the dynamic sizes of an exported program that the compiled code does not need."""

import contextlib
import contextvars
import functools
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeGuard

import torch
from torch.fx import GraphModule, _pytree
from torch.fx.experimental import _config as shape_config

# What `torch.export` makes of blocks under `no_grad` and `autocast`. Dynamo refuses these with symbolic sizes.
_MODE_REGIONS = ("wrap_with_set_grad_enabled", "wrap_with_autocast")
# Dynamo starts with these sizes symbolic, and does not guard on the mark.
_MARK = "_dynamo_propagated_dynamic_indices"

_active = contextvars.ContextVar("fxfarm_free_sizes", default=False)


@contextlib.contextmanager
def as_exported(code: types.CodeType, names: Mapping[str, Any]) -> Iterator[None]:
    """While Dynamo traces a frame. If it is the `forward` of an exported module, its dynamic sizes are symbolic."""
    with contextlib.ExitStack() as stack:
        if _has_dynamic_sizes(module := names.get("self"), code):
            _wrap_choice_of_convolution()
            stack.callback(_active.reset, _active.set(True))
            inputs = zip(module.graph.find_nodes(op="placeholder"), _flat_arguments(module, code, names), strict=False)
            for node, value in inputs:
                if isinstance(value, torch.Tensor) and not hasattr(value, _MARK):
                    sizes = enumerate(getattr(node.meta.get("val"), "shape", ()))
                    setattr(value, _MARK, {dim for dim, size in sizes if isinstance(size, torch.SymInt)})
                    stack.callback(delattr, value, _MARK)
        yield


def _has_dynamic_sizes(module: Any, code: types.CodeType) -> TypeGuard[GraphModule]:
    if not (isinstance(module, GraphModule) and vars(module).get("range_constraints")):
        return False
    has_regions = any(getattr(node.target, "__name__", None) in _MODE_REGIONS for node in module.graph.nodes)
    is_forward = code is getattr(type(module).forward, "__code__", None)
    return is_forward and not has_regions and torch._dynamo.config.automatic_dynamic_shapes


def _flat_arguments(module: GraphModule, code: types.CodeType, names: Mapping[str, Any]) -> list[Any]:
    positional, named = module._in_spec.children()
    values = [names[name] for name in code.co_varnames[1 : code.co_argcount]]
    args, keywords = values[: positional.num_children], values[positional.num_children :]
    return list(_pytree.tree_flatten_spec((args, dict(zip(named.context, keywords, strict=True))), module._in_spec))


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
