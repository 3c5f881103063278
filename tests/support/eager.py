"""Compares a compiled function with eager in all that a program can see. docs/numerics.md states the contract."""

import contextlib
import copy
import types
import warnings
from dataclasses import dataclass, field

import fxfarm
import torch
from torch.utils import _pytree as pytree

#: Relative and absolute: the defaults of `torch.testing.assert_close`.
TOLERANCES = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-7, 1e-7),
}
#: Where a result is not that close to eager's, it may be this many times as far from a float64 run as eager's is.
ERROR_FACTOR = 8
MODIFIED = "modified by an inplace operation"


class Mismatch(AssertionError):
    """The compiled function ran, and did not do what eager does."""


@dataclass
class Observation:
    #: Outputs, inputs after the call, and gradients, by name.
    values: dict = field(default_factory=dict)
    #: Whatever must be exactly equal.
    facts: dict = field(default_factory=dict)


def tensors_in(tree):
    found = []
    for leaf in pytree.tree_leaves(tree):
        if isinstance(leaf, torch.nn.Module):
            found += [*leaf.parameters(), *leaf.buffers()]
        elif isinstance(leaf, torch.Tensor):
            found.append(leaf)
    return found


def _dense(tensor):
    return (tensor.detach() if tensor.layout is torch.strided else tensor.detach().to_dense()).cpu()


def _layout(tensor):
    """Strides address nothing in an empty tensor or a dimension of size 1."""
    strided = tensor.layout is torch.strided and tensor.numel() > 0
    strides = (
        [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1] if strided else []
    )
    return tensor.dtype, tuple(tensor.shape), tensor.layout, strides, *([] if tensor.is_cpu else [tensor.device])


def _sharing(tensors):
    """For each tensor, the first one with the same storage and the distance from it."""
    firsts, pattern = {}, []
    for index, tensor in enumerate(tensors):
        if tensor.layout is not torch.strided or tensor.numel() == 0:
            pattern.append(None)
            continue
        first, address = firsts.setdefault(tensor.untyped_storage()._cdata, (index, tensor.data_ptr()))
        pattern.append((first, tensor.data_ptr() - address))
    return pattern


def _tangent(output, generator):
    """Eighths, which every floating type holds exactly."""
    return (torch.randint(-8, 9, output.shape, generator=generator) / 8).to(output.device, output.dtype)


def _observe_gradients(seen, losses, outputs, inputs):
    """A loss gives each input a gradient or None. One of a list gives each output one too, or else it may raise."""
    subjects = {f"input {index}": each for index, each in enumerate(inputs) if each.requires_grad and each.is_leaf}
    differentiable = {index: out for index, out in enumerate(outputs) if getattr(out, "requires_grad", False)}
    if losses is not True:
        subjects |= {f"output {index}": out for index, out in differentiable.items()}
    generator = torch.Generator().manual_seed(1)
    for number, loss in enumerate([differentiable] if losses is True else losses):
        used = [differentiable[index].to_dense() for index in loss if index in differentiable]
        if not used or not subjects:
            continue
        tangents, name = [_tangent(out, generator) for out in used], "" if losses is True else f" in loss {number}"
        try:
            gradients = torch.autograd.grad(
                used, [*subjects.values()], tangents, allow_unused=True, retain_graph=losses is not True
            )
        except RuntimeError as error:
            if losses is True or MODIFIED not in str(error):
                raise
            seen.facts[f"what has a gradient{name}"] = MODIFIED
            continue
        found = {subject: value for subject, value in zip(subjects, gradients, strict=True) if value is not None}
        seen.facts[f"what has a gradient{name}"] = [*found]
        seen.values |= {f"the gradient of {subject}{name}": _dense(value) for subject, value in found.items()}


def seed_generators(seed, device_type):
    torch.default_generator.manual_seed(seed)
    if device_type == "cuda":
        torch.cuda.manual_seed_all(seed)


def observe(function, args, gradients=True):
    """`gradients` may also be a list of losses, each a list of the positions of the outputs that it uses."""
    inputs = tensors_in(args)
    versions = [None if tensor.is_inference() else tensor._version for tensor in inputs]
    device = next((tensor.device for tensor in inputs if tensor.is_cuda), torch.device("cpu"))
    seed_generators(0, device.type)
    outputs = pytree.tree_leaves(function(*args))
    tensors = [out for out in outputs if isinstance(out, torch.Tensor)]

    seen = Observation()
    seen.facts["the number of outputs"] = len(outputs)
    for index, out in enumerate(outputs):
        if isinstance(out, torch.Tensor):
            seen.values[f"output {index}"] = _dense(out)
            seen.facts[f"the layout of output {index}"] = _layout(out)
            seen.facts[f"requires_grad of output {index}"] = out.requires_grad
        else:
            seen.facts[f"output {index}"] = repr(out)
    for index, (tensor, version) in enumerate(zip(inputs, versions, strict=True)):
        seen.values[f"input {index} after the call"] = _dense(tensor)
        seen.facts[f"the layout of input {index}"] = _layout(tensor)
        seen.facts[f"whether input {index} has a new version"] = version is not None and tensor._version != version
    seen.facts["the sharing of memory"] = _sharing(inputs + tensors)
    if gradients:
        _observe_gradients(seen, gradients, outputs, inputs)
    seen.facts["the next random number"] = torch.rand((), device=device).item()
    return seen


def _wide(tensor):
    return torch.view_as_real(tensor.to(torch.complex128).resolve_conj()) if tensor.is_complex() else tensor.double()


def _close(got, want, exact):
    if not (want.is_floating_point() or want.is_complex()):
        return got == want
    rtol, atol = (0, 0) if exact else TOLERANCES.get(want.dtype.to_real(), (0, 0))
    got, want = _wide(got), _wide(want)
    close = torch.isclose(got, want, rtol=rtol, atol=atol, equal_nan=True)
    return close & ((got.signbit() == want.signbit()) | want.isnan()) if exact else close


def _as_accurate(got, want, truth):
    """Where `got` is about as near to the truth as eager is anywhere, or as rounding the largest element allows."""
    epsilon = torch.finfo(want.dtype).eps
    got, want, truth = _wide(got), _wide(want), _wide(truth)
    finite = want.isfinite() & truth.isfinite()
    eager_error, scale = (part.abs().where(finite, 0).max() for part in (want - truth, truth))
    return torch.isclose(
        got, truth, rtol=0, atol=float(ERROR_FACTOR * max(eager_error, epsilon * scale)), equal_nan=True
    )


def assert_same(got, want, truth=dict, exact=False):
    """`truth()` gives the values of a float64 run. With `exact` all values must be equal, signs of zeros included."""
    for name, fact in want.facts.items():
        if got.facts.get(name) != fact:
            raise Mismatch(f"{name} is {got.facts.get(name)}, and in eager {fact}")
    truths = None
    for name, expected in want.values.items():
        actual = got.values.get(name)
        if actual is None or actual.dtype != expected.dtype or actual.shape != expected.shape:
            raise Mismatch(f"{name} is missing, or has another dtype or shape than in eager")
        fine = _close(actual, expected, exact)
        if not fine.all() and not exact and (expected.is_floating_point() or expected.is_complex()):
            truths = truth() if truths is None else truths
            if name in truths and truths[name].shape == expected.shape:
                fine |= _as_accurate(actual, expected, truths[name])
        if not fine.all():
            place = tuple((~fine).nonzero()[0].tolist())[: expected.dim()]
            raise Mismatch(
                f"{name} differs in {int((~fine).sum())} of {fine.numel()} elements: "
                f"at {place} it is {actual[place].item()}, and in eager {expected[place].item()}"
            )


def _widened(args, dtype):
    def widen(leaf):
        if isinstance(leaf, torch.nn.Module):
            return leaf.to(dtype)
        if isinstance(leaf, torch.Tensor) and leaf.is_floating_point():
            return leaf.detach().to(dtype).requires_grad_(leaf.requires_grad)
        return leaf

    return pytree.tree_map(widen, args)


def _is_a_model_in_half(args):
    modules = [leaf for leaf in pytree.tree_leaves(args) if isinstance(leaf, torch.nn.Module)]
    return any(each.itemsize == 2 for module in modules for each in module.parameters())


def compile_afresh(function, backend="fxfarm", **settings):
    """Compiles a copy of the function's code, so that Dynamo neither reuses a graph nor counts a recompilation."""
    if isinstance(function, types.FunctionType):
        parts = function.__globals__, function.__name__, function.__defaults__, function.__closure__
        function = types.FunctionType(function.__code__.replace(), *parts)
    settings.setdefault("fullgraph", True)
    settings.setdefault("dynamic", False)
    return torch.compile(function, backend=backend, **settings)


def compare(compiled, function, make_args, exact=False, gradients=True, wide=None):
    """Runs both on arguments from `make_args()`. `wide` stands for the function in the float64 run."""

    def truth():
        # Some ops of models, such as the grouped product of experts, lack float64.
        for dtype in (torch.float64, torch.float32)[: 1 + _is_a_model_in_half(make_args())]:
            # The function may name float32 itself.
            with contextlib.suppress(RuntimeError, TypeError), torch.autocast("cpu", enabled=False):
                return observe(wide or function, _widened(make_args(), dtype), gradients).values
        return {}

    want = observe(function, make_args(), gradients)
    assert_same(observe(compiled, make_args(), gradients), want, truth, exact)


def assert_like_eager(function, *args, make_args=None, exact=False, gradients=True, wide=None, **settings):
    """Compiles the function and compares it on copies of `args`. Returns the reports of its graphs."""
    known = len(fxfarm.reports())
    with warnings.catch_warnings():
        warnings.simplefilter("error", fxfarm.errors.FxfarmWarning)
        compiled = compile_afresh(function, **settings)
        compare(compiled, function, make_args or (lambda: copy.deepcopy(args)), exact, gradients, wide)
    reports = fxfarm.reports()[known:]
    assert reports, "Dynamo found no graph"
    assert {report.compiled_by for report in reports} <= {"embedded", "farm"}
    return reports
