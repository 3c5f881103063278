"""The dtypes, shapes and strides that an op's results have on a GPU, by its meta kernel."""

from functools import lru_cache
from typing import NamedTuple

import torch
from support.gpu.replacements import REPLACEMENTS

# Their meta kernels assume cuDNN, which is switched off. Fake tensors know that, and make the results contiguous.
CONVOLUTIONS = {"convolution", "_convolution", "convolution_backward"}
# Their meta kernels answer as for the CPU unless the device is called "cuda", so their replacements are asked.
META_IS_FOR_CPU = {"log_sigmoid_forward"}


class Layout(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, tensor):
        return cls(tensor.dtype, tuple(tensor.shape), tensor.stride())

    @classmethod
    def for_copy_of(cls, tensor):
        expanded = any(stride == 0 and size > 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        return cls.of(torch.empty(tensor.shape, dtype=tensor.dtype, device="meta") if expanded else tensor)

    def allocate(self, device):
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device)


def as_results(op, returned):
    """One entry for each result in the schema."""
    return [returned] if len(op.returned) == 1 else list(returned or ())


def map_results(function, result):
    if isinstance(result, list | tuple):
        return [map_results(function, each) for each in result]
    return function(result) if isinstance(result, torch.Tensor) else result


def layouts_of(op, arguments):
    """Each result with layouts in the place of its tensors, or None if no rule gives them."""
    described = tuple((name, _describe(value)) for name, value in arguments.items())
    return _layouts_of(op, described, torch.get_default_dtype())


def _describe(value):
    if isinstance(value, torch.Tensor):
        return Layout, Layout.of(value)
    if isinstance(value, list | tuple):
        return list, tuple(map(_describe, value))
    if isinstance(value, torch.device):
        value = torch.device("meta")
    # The type keeps 1, 1.0 and True apart.
    return type(value), None if isinstance(value, torch.Generator) else value


def _on_meta(kind, value):
    if kind is list:
        return [_on_meta(*each) for each in value]
    return value.allocate("meta") if kind is Layout else value


# Many meta kernels are Python, and take longer than the CPU's kernel does on a test's tensors.
@lru_cache(maxsize=4096)
def _layouts_of(op, described, _default_dtype):
    for rule in filter(None, [op.family not in META_IS_FOR_CPU and op.overload, REPLACEMENTS.get(op.name)]):
        arguments = {name: _on_meta(*value) for name, value in described}
        try:
            results = as_results(op, rule(**arguments) if rule is op.overload else rule(*arguments.values()))
        except Exception:
            # If the arguments are at fault, the CPU's kernel says so in better words.
            continue
        if op.family in CONVOLUTIONS:
            results = map_results(torch.Tensor.contiguous, results)
        return map_results(Layout.for_copy_of, results)
    return None
