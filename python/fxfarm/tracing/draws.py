"""Random ops whose pure forms draw otherwise than eager does. The rules here take their place during a trace."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._prims_common import compute_elementwise_output_logical_to_physical_perm, invert_perm
from torch._subclasses.functional_tensor import FunctionalTensorMode

aten = torch.ops.aten

#: Takes PyTorch's own way to trace the op, and then the op's arguments.
Rule = Callable[..., Any]


def _as_in_eager(tensor: Any) -> Any:
    """The trace closes a tensor's gaps at the first write to it. Dynamo's record of a call of `normal_` has them."""
    meta = torch.fx.traceback.get_current_meta()
    is_own_call = any(re.search(r"\bnormal_\b", source.target) for source in meta.get("from_node", ()))
    return meta.get("example_value", tensor) if is_own_call else tensor


def _normal(usual: Callable[..., Any], self: Any, mean: float = 0, std: float = 1, *, generator: Any = None) -> Any:
    if _as_in_eager(self).is_contiguous() or generator is not None:
        return usual(self, mean, std, generator=generator)
    return self.copy_(torch.ops.fxfarm.normal_singly(self, mean, std))


def _bernoulli(usual: Callable[..., Any], self: Any, p: float = 0.5, *, generator: Any = None) -> Any:
    """Eager draws in the order of memory, and the pure form in the order of the indices."""
    if self.is_contiguous():
        return usual(self, p, generator=generator)
    order = compute_elementwise_output_logical_to_physical_perm(self)[0]
    return self.copy_(aten.bernoulli.p(self.permute(order), p, generator=generator).permute(invert_perm(order)))


def _dropout(usual: Callable[..., Any], input: Any, p: float, train: bool | None) -> Any:
    """To drop everything, eager draws nothing."""
    if p != 1:
        return usual(input, p, train)
    return input * 0, torch.zeros_like(input, dtype=torch.bool)


def _dropout_backward(usual: Callable[..., Any], gradient: Any, mask: Any, scale: float) -> Any:
    """Eager's gradient has the factor of the forward pass, which is rounded to the tensor's dtype."""
    if scale == 0:
        return usual(gradient, mask, scale)
    with torch.utils._python_dispatch._disable_current_modes():
        rounded = torch.ones((), dtype=gradient.dtype).div_(1 / scale).item()
    return usual(gradient, mask, rounded)


def _apply(rule: Rule, mode: Any, op: Any, types: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    def usual(*args: Any, **kwargs: Any) -> Any:
        with torch.utils._python_dispatch._pop_mode_temporarily(mode._mode_key):
            return mode.__torch_dispatch__(op, types, args, kwargs)

    holds_here = args[0].is_cpu or rule is _dropout  # The other rules follow the CPU's kernels.
    with mode:
        return rule(usual, *args, **kwargs) if holds_here else usual(*args, **kwargs)


@contextlib.contextmanager
def drawing_as_eager(*, calls_native_dropout: bool) -> Iterator[None]:
    """PyTorch traces `dropout` as `native_dropout`. A program that calls the latter itself must get just that."""
    rules: dict[Any, Rule] = {aten.normal_.default: _normal, aten.bernoulli_.float: _bernoulli}
    if not calls_native_dropout:
        rules |= {aten.native_dropout.default: _dropout, aten.native_dropout_backward.default: _dropout_backward}
    with torch.library._scoped_library("aten", "FRAGMENT") as library:
        for op, rule in rules.items():
            torch.library.register_torch_dispatch(
                op, FunctionalTensorMode, functools.partial(_apply, rule), lib=library
            )
        yield
