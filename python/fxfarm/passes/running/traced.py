"""Runs joint and post-grad passes without a farm, on the graphs that AOTAutograd makes and can run itself."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import RestartAnalysis
from torch._functorch._aot_autograd.schemas import OutputType
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import default_partition
from torch._guards import TracingContext
from torch.fx import GraphModule

from fxfarm import tracing
from fxfarm.capture.dynamo_graph import DynamoGraph
from fxfarm.capture.outputs import FRESH
from fxfarm.capture.prepare import inline_constants
from fxfarm.errors import MistracedError, PassError, with_type
from fxfarm.ir import Struct
from fxfarm.ir.operators import draws
from fxfarm.ir.origins import hints_of
from fxfarm.ir.values import storage_of
from fxfarm.passes.reads.manifest import Manifest
from fxfarm.passes.running import stages
from fxfarm.passes.running.unused_outputs import Flows, minding_unused_outputs
from fxfarm.passes.selection import Selected
from fxfarm.reporting import log
from fxfarm.tracing.backward_hints import complete_backward_hints, hinting_bodies
from fxfarm.tracing.corrections import calls_of, corrections
from fxfarm.tracing.graph import is_backward, is_recomputed
from fxfarm.tracing.intermediates import finding_intermediates
from fxfarm.tracing.stale import with_checked_functions

_OF_INPUTS = (OutputType.alias_of_input, OutputType.is_input)


class UntraceableError(Exception):
    """Its message is the cause."""


@dataclass
class Traced:
    #: Takes what Dynamo's graph takes.
    run: Callable[..., Any] = field(init=False)
    runs: list[Struct] = field(default_factory=list)
    writes_inputs: bool = False
    #: As in fallbacks/intermediates.py.
    dependents: dict[int, frozenset[int]] = field(default_factory=dict)

    @property
    def changed(self) -> bool:
        return any(run["changed"] for run in self.runs)


def run_passes(passes: list[Selected], dynamo_graph: DynamoGraph, manifest: Manifest) -> Traced:
    inline_constants(dynamo_graph.gm)
    try:
        traced = _trace(passes, dynamo_graph, manifest)
    except (PassError, RestartAnalysis):
        raise
    except Exception as error:
        raise UntraceableError(str(error) if isinstance(error, MistracedError) else with_type(error)) from error
    if traced.changed:
        try:
            refuse_a_wrong_trace(dynamo_graph)
        except MistracedError as error:
            raise UntraceableError(str(error)) from error
    return traced


def _trace(passes: list[Selected], dynamo_graph: DynamoGraph, manifest: Manifest) -> Traced:
    traced, gm, metadata, flows = Traced(), with_checked_functions(dynamo_graph.gm), [], []

    def run_stage(stage: str, *modules: GraphModule, is_inference: bool) -> None:
        own = [each for each in passes if each.stage == stage]
        traced.runs += stages.run_on_modules(own, list(modules), dynamo_graph, manifest, is_inference)["runs"]

    def partition(joint: GraphModule, inputs: Any, **settings: Any) -> tuple[GraphModule, GraphModule]:
        settle_backward_hints(joint)
        run_stage("joint", joint, is_inference=False)
        _pin_draws(joint)
        forward, backward = default_partition(joint, inputs, **settings)
        run_stage("post_grad", forward, backward, is_inference=False)
        flows.append(Flows.of(backward))
        return forward, backward

    def forward_code(gm: GraphModule, _: Any) -> Callable[..., Any]:
        metadata.append(TracingContext.get().fw_metadata)
        return make_boxed_func(gm)

    def inference_code(gm: GraphModule, inputs: Any) -> Callable[..., Any]:
        run_stage("joint", gm, is_inference=True)
        run_stage("post_grad", gm, is_inference=True)
        return forward_code(gm, inputs)

    backend = aot_autograd(
        fw_compiler=forward_code,
        bw_compiler=lambda gm, _: make_boxed_func(_with_own_memory(gm)),
        inference_compiler=inference_code,
        partition_fn=partition,
    )
    with (
        # Keeps a random op whose result is unused, since it advances the generator.
        torch._inductor.config.patch(fallback_random=True, enable_auto_functionalized_v2=False),
        # Its cache knows nothing of the passes.
        torch._functorch.config.patch(force_autograd_cache=False, donated_buffer=False),
        torch._functorch.config.patch(backward_pass_autocast="off"),
        corrections(gm),
        hinting_bodies(gm),
        finding_intermediates(traced.dependents),
    ):
        traced.run = backend(gm, dynamo_graph.inputs)
    if flows and flows[0]:
        traced.run = minding_unused_outputs(traced.run, flows[0], _with_own_memory)
    traced.writes_inputs = bool(metadata[0].mutated_inp_runtime_indices)
    has_merged_inputs = len(metadata[0].input_info) < len(dynamo_graph.inputs)
    if traced.changed and has_merged_inputs and any(each.output_type in _OF_INPUTS for each in metadata[0].output_info):
        raise MistracedError("the graph writes to inputs that overlap, and returns a view of an input")
    rebuilds_a_view = any(each.requires_grad and each.output_type not in FRESH for each in metadata[0].output_info)
    if traced.changed and rebuilds_a_view and calls_of(gm, "autograd_function_apply"):
        raise MistracedError("the graph has a custom function and returns a view, which may lose its gradient")
    return traced


def settle_backward_hints(joint: GraphModule) -> None:
    complete_backward_hints(joint)
    for node in joint.graph.nodes:
        if "custom" in node.meta:
            node.meta["custom"] = hints_of(node, is_backward(node))


def _pin_draws(joint: GraphModule) -> None:
    """The partitioner would put a draw into both graphs, if both have its operands."""
    tag = "must_be_in_backward"  # A custom backward has no tags.
    for node in reversed(joint.graph.nodes):
        if node.op == "call_function" and node.meta.get("partitioner_tag") in ("is_forward", "must_be_in_forward"):
            tag = "must_be_in_forward"
        if draws(node.target) and not is_recomputed(node):
            node.meta["partitioner_tag"] = tag
            if isinstance(node.meta["val"], tuple) and not node.users:  # It knows a tuple only by the users.
                with joint.graph.inserting_after(node):
                    item = joint.graph.call_function(operator.getitem, (node, 0))
                item.meta = node.meta | {"val": node.meta["val"][0]}


def _with_own_memory(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Autograd keeps a gradient as it is unless it knows of another owner, and later adds to it in place."""

    def run(*args: Any) -> list[Any]:
        gradients, owned = list(backward(*args)), set()
        for index, each in enumerate(gradients):
            if isinstance(each, torch.Tensor) and each.layout is torch.strided:
                if each._is_zerotensor():  # It has no memory at all.
                    gradients[index] = torch.zeros_like(each)
                elif storage_of(each) in owned:
                    gradients[index] = each.clone()
                owned.add(storage_of(each))
        return gradients

    return run


def refuse_a_wrong_trace(dynamo_graph: DynamoGraph) -> None:
    """The client's tracer knows which graphs AOTAutograd gets wrong. That it refuses others is no obstacle here."""
    try:
        tracing.trace(dynamo_graph.gm, dynamo_graph.inputs, dynamo_graph.symbols)
    except MistracedError:
        raise
    except Exception:
        log.debug("the client's tracer refuses the graph", exc_info=True)
