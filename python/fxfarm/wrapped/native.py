"""A graph with tensor subclasses. AOTAutograd takes them apart, and the farm compiles what it traces of the parts."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._functorch.aot_autograd import aot_module_simplified
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.fx import GraphModule
from torch.utils.checkpoint import CheckpointPolicy

from fxfarm import _runtime
from fxfarm.capture.graph import Capture
from fxfarm.capture.state import ambient_state, with_instructions
from fxfarm.client.job import Job
from fxfarm.errors import UnsupportedError, with_type
from fxfarm.fallbacks.uncompiled import no_farm_for
from fxfarm.ir import Compiled
from fxfarm.ir.operators import draws
from fxfarm.ir.symbols import SymbolTable
from fxfarm.passes.running.unused_outputs import Flows
from fxfarm.tracing.graph import is_recomputed
from fxfarm.wrapped.passes import PassRunner
from fxfarm.wrapped.program import TracedProgram
from fxfarm.wrapped.result import Result
from fxfarm.wrapped.tracing import Trace


def compile_flattened(job: Job) -> Result:
    if job.farm_passes:
        raise no_farm_for(job.farm_passes, job.function)
    job.run_pre_grad_alone()
    return _Flattening(job).run()


class _Flattening:
    def __init__(self, job: Job) -> None:
        self._job, self._passes, self._trace = job, PassRunner(job), Trace(job.dynamo_graph)
        self._result = Result(job, self._trace.facts, level=2)

    def run(self) -> Result:
        trace, result = self._trace, self._result
        try:
            with (
                trace.running(),
                # As in the client's tracer.
                torch._inductor.config.patch(fallback_random=True, enable_auto_functionalized_v2=False),
                torch._functorch.config.patch(force_autograd_cache=False, unlift_effect_tokens=False),
            ):
                result.run = aot_module_simplified(
                    trace.gm,
                    trace.inputs,
                    fw_compiler=self._forward,
                    bw_compiler=self._backward,
                    inference_compiler=self._inference,
                    partition_fn=self._partition,
                    keep_inference_input_mutations=True,
                )
        except torch._dynamo.exc.exceptions_allowed_to_be_fallback as error:  # Dynamo would run the frame unreported.
            raise UnsupportedError(f"PyTorch cannot trace the graph: {with_type(error)}") from error
        finally:
            del self._trace  # AOTAutograd keeps these methods, and the trace has the call's tensors.
        result.runs += self._passes.take()["runs"]
        del self._job, self._passes, self._result
        return result

    def _partition(self, joint: GraphModule, inputs: Any, **settings: Any) -> tuple[GraphModule, GraphModule]:
        self._passes.run(self._job.passes_at("joint"), joint, is_inference=False)
        for node in joint.graph.nodes:  # As on the farm, a checkpoint saves its draws and does not repeat them.
            if draws(node.target) and is_recomputed(node):
                for each in (node, *(user for user in node.users if user.target is operator.getitem)):
                    each.meta["recompute"] = CheckpointPolicy.MUST_SAVE
        return min_cut_rematerialization_partition(joint, inputs, **settings)

    def _inference(self, gm: GraphModule, _: Any) -> Compiled:
        self._passes.run(self._job.passes_at("joint"), gm, is_inference=True)
        return self._compile(gm, TracingContext.get().fw_metadata.static_input_indices, is_inference=True)

    def _forward(self, gm: GraphModule, _: Any) -> Compiled:
        return self._compile(gm)

    def _backward(self, gm: GraphModule, _: Any) -> Compiled:
        self._trace.facts.flows = Flows.of(gm)
        return torch._dynamo.disable(self._compile(gm))

    def _compile(self, gm: GraphModule, parameters: Sequence[int] = (), is_inference: bool = False) -> Compiled:
        self._passes.run(self._job.passes_at("post_grad"), gm, is_inference)
        symbols = SymbolTable(self._job.dynamo_graph.symbols.shape_env)
        job = self._job.for_traced_graph([], symbols)
        program = TracedProgram(gm, symbols, parameters)
        state = ambient_state(Capture(symbols)) | {"inputs": program.input_states}
        inputs = [node.meta.get("val") for node in gm.graph.find_nodes(op="placeholder")]
        job.request = job.request_for(program.encoded, with_instructions(state, inputs))
        answer = job.run_and_guard()
        with job.timing("load"):
            compiled = _runtime.load(answer["artifact"])
        self._result.add(job, answer, compiled)
        return program.boxed(compiled)
