"""A graph that is called under transforms of `torch.func`.

To them it is one custom function. Its rule for each transform calls the same function again, a level lower and with one
more step. Below the last level the steps are traced into one graph, which the farm compiles.
"""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._C._functorch import TransformType, _add_batch_dim, get_dynamic_layer_stack_depth
from torch._dynamo.exc import SkipFrame
from torch._functorch.pyfunctorch import retrieve_all_functorch_interpreters, temporarily_clear_interpreter_stack
from torch.fx import GraphModule

from fxfarm.capture.graph import nodes_of
from fxfarm.client.job import Job
from fxfarm.derived import control_flow, running
from fxfarm.derived.nested import with_differentiable_gradients
from fxfarm.derived.source import Conclude, Source
from fxfarm.derived.steps import Jvp, Step, Tracked, Vjp, Vmap
from fxfarm.derived.trace import apart_from_program, keeping_zeros_fake, trace
from fxfarm.derived.uses import writes_to_inputs
from fxfarm.derived.variants import Variants
from fxfarm.errors import Error, UnsupportedError, with_type

# What these do would not survive a trace at another level, or outside the call.
_REFUSED_CALLS = {
    "register_hook": "it registers a hook",
    "|".join(control_flow.BY_NAME): "it has cond, scan or map",
    "_make_dual|_enter_dual_level": "it uses forward-mode differentiation itself",
    r"as_strided.*|storage_offset": "it depends on where its inputs lie in memory",
    "set_autocast.*|_set_deterministic.*|_set_sdp.*|set_default_dtype": "it changes PyTorch's settings",
}


def compile_transformed(job: Job, conclude: Conclude) -> Callable[..., Any]:
    """Nothing is compiled until a call shows how its arguments are wrapped."""
    source = Source(job, conclude)
    try:
        _check(source, [_sample(each) for each in job.dynamo_graph.inputs])
    except Exception as error:
        cause = str(error) if isinstance(error, Error) else with_type(error)
        source.note_fall_back("a transform", cause, job.start)
        raise SkipFrame(cause) from None
    return _Transformed(source)


def _sample(value: Any) -> Any:
    return value.node.hint if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool) else value


def _check(source: Source, args: Sequence[Any]) -> None:
    if any(kind.key() == TransformType.Functionalize for kind in retrieve_all_functorch_interpreters()):
        raise UnsupportedError("it is called under functionalize")
    if any(isinstance(each, torch.Tensor) and not each.is_cpu for each in args):
        raise UnsupportedError("it takes a tensor that is not on the CPU")
    names = {running.name_of(node) for node in nodes_of(source.gm)}
    for pattern, cause in _REFUSED_CALLS.items():
        if any(re.fullmatch(pattern, name) for name in names):
            raise UnsupportedError(cause)
    with_differentiable_gradients(source.gm)
    modes, args = running.Modes(), source.with_floats(args)
    with apart_from_program():
        traced = trace(lambda *values: running.run(source.gm, modes, values), args)
    if writes_to_inputs(traced.gm):
        raise UnsupportedError("it writes to an input")
    if traced.returns_views:
        raise UnsupportedError("it returns a view of an input or of another result")


class _Transformed:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._depth = get_dynamic_layer_stack_depth()
        self._variants: dict[Any, Variants] = {}
        switches = (node for node in source.gm.graph.nodes if running.name_of(node) == "_set_grad_enabled")
        self._grad_modes = [node.args[0] for node in switches]

    def __call__(self, *args: Any) -> Any:
        values = self._source.with_floats(args)
        batches = {
            each.level(): each.batch_size()
            for each in retrieve_all_functorch_interpreters()
            if each.key() == TransformType.Vmap
        }
        with temporarily_clear_interpreter_stack():
            # A vmap passes over a function that takes nothing batched, although its draws may differ between samples.
            markers = [_add_batch_dim(torch.empty(size, dtype=torch.bool), 0, level) for level, size in batches.items()]
            graph = _Graph(self._source.graph_for(values), running.Modes(transforms=self._depth), len(values))
            call = _Call(self, graph, torch.get_rng_state(), frozenset(batches))
        with torch.set_grad_enabled(torch.is_grad_enabled() or any(self._grad_modes)):
            results = _Function.apply(call, *values, *markers)
        if self._grad_modes:
            torch._C._set_grad_enabled(self._grad_modes[-1])
        return results

    def variants(self, graph: "_Graph", steps: tuple[Step, ...]) -> Variants:
        if (graph, steps) not in self._variants:
            function: Callable[..., Any] = graph
            for step in steps:
                function = functools.partial(step, function)
            if any(isinstance(step, Jvp) for step in steps):
                function = keeping_zeros_fake()(function)
            names = [type(step).__name__.lower() for step in reversed(steps) if not isinstance(step, Tracked)]
            self._variants[graph, steps] = Variants(
                self._source, function, "the " + " of the ".join(names or ["value"])
            )
        return self._variants[graph, steps]


@dataclass(frozen=True)
class _Graph:
    gm: GraphModule
    modes: running.Modes
    input_count: int

    def __call__(self, *args: Any) -> list[Any]:
        return running.run(self.gm, self.modes, args[: self.input_count])


@dataclass
class _Call:
    owner: _Transformed
    graph: _Graph
    #: From before the program's call.
    random_state: Any
    #: Of the vmaps around that call, those that are not among the steps yet.
    levels: frozenset[int]
    steps: tuple[Step, ...] = ()
    #: For each result, once it has run.
    requires_grad: Sequence[bool] = field(default=(), init=False)

    def then(self, step: Step, **changes: Any) -> "_Call":
        return dataclasses.replace(self, steps=(*self.steps, step), **changes)

    def run(self, args: Sequence[Any]) -> Sequence[Any]:
        tracked = tuple(index for index, each in enumerate(args) if getattr(each, "requires_grad", False))
        is_repeated = not all(isinstance(step, Vmap) for step in self.steps)
        with apart_from_program():
            values = [each.detach().resolve_conj().resolve_neg() if torch.is_tensor(each) else each for each in args]
            variant = self.owner.variants(self.graph, (*self.steps, Tracked(tracked))).variant_for(values)
            with running.drawing_again([self.random_state] if is_repeated and self.random_state is not None else []):
                results, self.requires_grad = _halves(variant.run(*values))
        # Autograd would forbid writes to a view.
        return [each.detach() if torch.is_tensor(each) else each for each in results]


def _halves(values: Sequence[Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    return tuple(values[: len(values) // 2]), tuple(values[len(values) // 2 :])


def _given(values: Sequence[Any]) -> dict[int, Any]:
    return {index: each for index, each in enumerate(values) if each is not None}


def _arguments(ctx: Any) -> list[Any]:
    tensors = iter(ctx.saved_tensors)
    return [next(tensors) if each is ... else each for each in ctx.numbers]


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(call: _Call, *args: Any) -> tuple[Any, ...]:
        return tuple(call.run(args))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Any]) -> None:
        ctx.call, *args = inputs
        ctx.numbers = [... if torch.is_tensor(each) else each for each in args]
        ctx.save_for_backward(*filter(torch.is_tensor, args))
        ctx.save_for_forward(*filter(torch.is_tensor, args))
        ctx.set_materialize_grads(False)
        # What the call has found holds only for ordinary autograd, and would also stop forward mode.
        if not get_dynamic_layer_stack_depth() and torch.autograd.forward_ad._current_level < 0:
            pairs = zip(output, ctx.call.requires_grad, strict=True)
            ctx.mark_non_differentiable(*(each for each, tracked in pairs if torch.is_tensor(each) and not tracked))

    @staticmethod
    @torch.compiler.disable
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        wanted = tuple(index for index, needs in enumerate(ctx.needs_input_grad[1:]) if needs)
        found = {}
        if given := _given(gradients):
            call = ctx.call.then(Vjp(wanted, tuple(given)))
            found = dict(zip(wanted, _Function.apply(call, *_arguments(ctx), *given.values()), strict=True))
        return None, *map(found.get, range(len(ctx.numbers)))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        given = _given(tangents)
        return _Function.apply(ctx.call.then(Jvp(tuple(given))), *_arguments(ctx), *given.values())

    @staticmethod
    def vmap(info: Any, dims: Sequence[int | None], call: _Call, *args: Any) -> tuple[Any, Any]:
        level = get_dynamic_layer_stack_depth() + 1
        # A vmap that began after the forward pass, as that of `jacrev` does, must find its draws in every sample.
        step = Vmap(tuple(dims[1:]), info.randomness if level in call.levels else "same")
        return _halves(_Function.apply(call.then(step, levels=call.levels - {level}), *args))
