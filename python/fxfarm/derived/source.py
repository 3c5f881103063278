"""The graph that others are derived from, with the settings and passes that it was compiled with."""

import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.convert_frame import compile_lock
from torch._guards import TracingContext, tracing
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from fxfarm.capture.dynamo_graph import DynamoGraph
from fxfarm.capture.graph import nodes_of
from fxfarm.capture.identity import digest
from fxfarm.capture.prepare import copy_of
from fxfarm.client.job import Job
from fxfarm.client.options import Settings
from fxfarm.errors import PassError, UnsupportedError
from fxfarm.reporting import Report, record, warn_once

#: `conclude` of outcome/conclusion.py.
Conclude = Callable[[Job, Callable[[], Any]], Callable[..., Any]]

# Each holds a graph, and all that is derived from it.
_KEPT_SIZES = 32


def _with_any_tracer(settings: Settings) -> Settings:
    """To insist on the native tracer is a statement about the user's own graph."""
    options = {name: value for name, value in settings.options.items() if (name, value) != ("tracer", "native")}
    return dataclasses.replace(settings, options=options)


class Source:
    """It is cheap to make, and keeps none of the job's tensors alive."""

    def __init__(self, job: Job, conclude: Conclude, get_graph: Callable[[], GraphModule] | None = None) -> None:
        """`get_graph` is for a job that has none."""
        gm, has_run = job.dynamo_graph.gm, job.dynamo_graph.original is not None
        self._get_graph = get_graph or (lambda: gm)
        self.gpu = job.dynamo_graph.symbols.gpu
        self._conclude = conclude
        self._function, self._settings, self._backend = job.function, job.settings, job.backend
        self._manifest = job.manifest
        self._pending_passes = [] if has_run else job.passes_at("pre_grad")
        self._later_passes = [each for each in job.passes if each.stage != "pre_grad"]
        self._all_passes = [each for each in job.all_passes if each.stage != "pre_grad" or each not in job.passes]
        self._farm_passes = job.farm_passes
        self._edited: dict[Any, GraphModule] = {}

    @functools.cached_property
    def gm(self) -> GraphModule:
        return self._get_graph()

    @functools.cached_property
    def _read_as_numbers(self) -> list[int]:
        inputs = enumerate(self.gm.graph.find_nodes(op="placeholder"))
        return [index for index, node in inputs if node.users and all(user.target == "item" for user in node.users)]

    def with_floats(self, args: Sequence[Any]) -> list[Any]:
        """Dynamo passes a float in a tensor. A trace may need its value."""
        values = list(args)
        for index in self._read_as_numbers:
            if values[index].dtype is torch.float64:
                values[index] = values[index].item()
        return values

    def graph_for(self, args: Sequence[Any]) -> GraphModule:
        """After the pre-grad passes. A hit has not run them, and now nothing can guard on what they assume."""
        if not self._pending_passes:
            return self.gm
        key = tuple((each.shape, each.stride()) if isinstance(each, torch.Tensor) else repr(each) for each in args)
        with compile_lock:
            if key not in self._edited:
                if len(self._edited) == _KEPT_SIZES:
                    del self._edited[next(iter(self._edited))]
                self._edited[key] = self._run_pre_grad_passes(args)
            return self._edited[key]

    def _run_pre_grad_passes(self, args: Sequence[Any]) -> GraphModule:
        from fxfarm.derived.trace import apart_from_program, blank_like  # Late, since a hit needs neither.
        from fxfarm.passes.running import stages

        gm = copy_of(self.gm)
        for node in nodes_of(gm):
            for key in ("example_value", "val", "unbacked_bindings"):
                node.meta.pop(key, None)
        for node, value in zip(gm.graph.find_nodes(op="placeholder"), args, strict=True):
            for user in [user for user in node.users if user.target == "item" and isinstance(value, float)]:
                user.replace_all_uses_with(value)
                gm.graph.erase_node(user)
        with apart_from_program(), tracing(TracingContext(FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True))):
            blanks = [blank_like(each) if isinstance(each, torch.Tensor) else each for each in args]
            graph = DynamoGraph.of(gm, blanks)
            stages.run_pre_grad(self._pending_passes, graph, self._manifest, for_farm=False)
        return graph.gm

    def compile(self, gm: GraphModule, inputs: Sequence[Any], fake_mode: Any, what: str) -> Callable[..., Any]:
        """Has the farm compile a derived graph. `what` names that in its report."""
        start = time.perf_counter()
        with tracing(TracingContext(fake_mode)):
            graph = DynamoGraph.of(gm, inputs)
            job = Job(graph, _with_any_tracer(self._settings), self._all_passes, self.label(what), self._backend, start)
            return self._conclude(job, job.run_and_guard)

    def label(self, what: str) -> str:
        return f"{what} of {self._function}"

    def note_fall_back(self, what: str, cause: str, start: float) -> None:
        """Reports that something will run eagerly, or raises if it may not."""
        label = self.label(what)
        if self._settings["strict"]:
            raise UnsupportedError(f"fxfarm cannot compile {label}: {cause}")
        if names := [*(each.name for each in self._later_passes), *self._farm_passes]:
            raise PassError(
                f"the passes {', '.join(map(repr, names))} cannot run on {label}: {cause}. "
                "Name them in the option disable_passes to run it without them"
            )
        warn_once(f"{label} runs eagerly: {cause}", topic=cause)
        seconds = {"total": time.perf_counter() - start}
        record(Report(digest(self.gm.code.encode()), "bypass", "eager", cause, seconds=seconds, function=label))
