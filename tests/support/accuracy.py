"""Compares a compiled function with eager, by the distance of both from a float64 run."""

import copy

import fxfarm
import torch
from support.eager import ERROR_FACTOR
from torch.utils._pytree import tree_leaves

# Eager's result may be exact by luck.
LEAST_ERROR = 2e-7


def results_of(function, inputs, parameters):
    """The outputs, and then the gradients of a fixed sum of them."""
    outputs = tree_leaves(function(*inputs))
    leaves = [x for x in [*inputs, *parameters] if x.requires_grad]
    if not (leaves and torch.is_grad_enabled()):
        return outputs
    weights = [torch.arange(y.numel()).float().cos().view(y.shape).to(y.dtype) for y in outputs]
    return [*outputs, *torch.autograd.grad(outputs, leaves, weights)]


def assert_as_accurate_as_eager(function, *inputs, compiled=None, **options):
    """Returns the names of the ops that the last compile left to ATen."""
    is_module = isinstance(function, torch.nn.Module)
    exact_function = copy.deepcopy(function).double() if is_module else function
    parameters, exact_parameters = ([*f.parameters()] if is_module else [] for f in (function, exact_function))
    exact_inputs = [x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x for x in inputs]
    if compiled is None:
        compiled = torch.compile(function, backend="fxfarm", fullgraph=True, options=options)
    for ours, eager, exact in zip(
        results_of(compiled, inputs, parameters),
        results_of(function, inputs, parameters),
        results_of(exact_function, exact_inputs, exact_parameters),
        strict=True,
    ):
        assert (ours.shape, ours.dtype) == (eager.shape, eager.dtype)
        allowed = ERROR_FACTOR * max((eager - exact).abs().max(), LEAST_ERROR * exact.abs().max())
        assert (ours - exact).abs().max() <= allowed
    return " ".join(fxfarm.reports()[-1].aten_calls)
