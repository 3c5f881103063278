"""Calls Inductor, with all of the user's joint and post-grad passes."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._dynamo.eval_frame import innermost_fn
from torch._inductor.compile_fx import compile_fx
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.fx import Graph, GraphModule

from fxfarm import releases
from fxfarm.client.job import Job
from fxfarm.errors import PassError
from fxfarm.inductor import probes
from fxfarm.inductor.settings import Setup
from fxfarm.ir import Compiled
from fxfarm.passes import inductor
from fxfarm.passes.running.unused_outputs import Flows
from fxfarm.passes.selection import Selected
from fxfarm.wrapped import hints
from fxfarm.wrapped.passes import PassRunner
from fxfarm.wrapped.tracing import Trace


class _Slot(CustomGraphPass):
    def __init__(self, run: Callable[[GraphModule], None]) -> None:
        self._run = run

    def __call__(self, graph: Graph) -> None:
        self._run(graph.owning_module)

    def uuid(self) -> str:
        """The farm's key has the passes, and Inductor's own cache is not used with any."""
        return "fxfarm"


class Compilation:
    def __init__(self, job: Job, setup: Setup, passes: PassRunner) -> None:
        self._job, self._setup, self._passes = job, setup, passes
        self._trace = Trace(job.dynamo_graph)
        self.facts = self._trace.facts

    def run(self, compile_graph: Callable[..., Any], is_shared: bool = True) -> Compiled:
        """`compile_graph` takes the place of Inductor's `compile_fx_inner`. Afterwards this object is empty."""
        patches = self._setup.patches | self._slots() | releases.for_inductor(pre_grad_pass_timing="early")
        if self._job.passes_at("post_grad") or self._job.settings["cache"] == "off":
            patches |= {"fx_graph_cache": False, "fx_graph_remote_cache": False}
        # This setting makes Inductor collect its Triton kernels, and leave its own cache alone.
        bundling = torch._functorch.config.patch(bundled_autograd_cache=is_shared)
        self._compile_inner = compile_graph
        try:
            with self._trace.running(), bundling, probes.only_until_one_passes(), _with_own_errors():
                run = compile_fx(
                    self._trace.gm,
                    self._trace.inputs,
                    inner_compile=self._compile_graph,
                    config_patches=patches,
                )
        finally:
            vars(self).clear()  # AOTAutograd keeps these methods, which must keep none of the call's tensors.
        return innermost_fn(run)  # Dynamo keeps itself out of what a backend returns.

    def _compile_graph(self, gm: GraphModule, inputs: Any, **settings: Any) -> Any:
        if settings.get("is_backward"):
            self.facts.flows = Flows.of(gm)
        self.facts.count_hints(hints.steer_inductor(gm))
        return self._compile_inner(gm, inputs, **settings)

    def _slots(self) -> dict[str, Any]:
        slots: dict[str, list[Selected]] = {slot: [] for slot in inductor.SLOTS}
        last_slots = {stage: slot for slot, stage in inductor.SLOTS.items()}
        for each in self._job.passes:
            if each.stage != "pre_grad":  # Those have run.
                last = last_slots[each.stage]
                slots[each.source.slot if each.source.slot and not slots[last] else last].append(each)
        return {slot: _Slot(functools.partial(self._run_passes, own)) if own else None for slot, own in slots.items()}

    def _run_passes(self, passes: list[Selected], gm: GraphModule) -> None:
        # Inductor calls its slots for each nested graph by itself.
        self._passes.run(passes, gm, is_inference=not self.facts.needs_autograd, with_nested=False)


@contextlib.contextmanager
def _with_own_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(inner := getattr(error, "inner_exception", None), PassError):
            raise inner from inner.__cause__
        raise
