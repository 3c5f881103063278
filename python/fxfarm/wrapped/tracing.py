"""What AOTAutograd traces under, whoever builds its graphs, so that they compute what eager does."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._dynamo.utils import counters
from torch._functorch import aot_autograd
from torch._guards import TracingContext
from torch.fx import GraphModule

from fxfarm.capture.dynamo_graph import DynamoGraph
from fxfarm.capture.graph import example_value, nodes_of
from fxfarm.capture.prepare import copy_of, inline_constants, nested_modules
from fxfarm.capture.writes import written_by
from fxfarm.errors import MistracedError
from fxfarm.ir.values import storage_of
from fxfarm.passes.running.traced import refuse_a_wrong_trace, settle_backward_hints
from fxfarm.patching import replaced
from fxfarm.tracing.backward_hints import hinting_bodies
from fxfarm.tracing.corrections import calls_of, corrections, refuse_writes_through_gaps
from fxfarm.tracing.intermediates import finding_intermediates
from fxfarm.tracing.offsets import addressed_inputs, refuse_lost_storage
from fxfarm.tracing.overlap import SharedMemory
from fxfarm.tracing.stale import with_checked_functions
from fxfarm.wrapped import hints
from fxfarm.wrapped.calls import Facts
from fxfarm.wrapped.placement import Placement

_SETTINGS = {
    # All that a lease covers is then done in one go, and no rank waits for another inside a backward pass.
    "force_non_lazy_backward_lowering": True,
    # Only a backward graph that is built at its first call could tell whether the program retains the graph.
    "donated_buffer": False,
    # Programs call `backward` outside of autocast.
    "backward_pass_autocast": "off",
    "enable_remote_autograd_cache": False,
}


class Trace:
    def __init__(self, dynamo_graph: DynamoGraph) -> None:
        _refuse_before_tracing(dynamo_graph)
        self._original, self._real_inputs = dynamo_graph.gm, dynamo_graph.inputs
        #: What to hand to AOTAutograd. It may edit the graph.
        self.gm = with_checked_functions(copy_of(dynamo_graph.gm))
        inline_constants(self.gm)
        # `caching_precompile` would save the code under this id, and another process would load it whatever its passes.
        vars(self.gm).pop("_backend_id", None)
        self.inputs = SharedMemory(self.gm, dynamo_graph.inputs).separate_inputs
        self.facts = Facts()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Around the one call of AOTAutograd. Only its first stage is corrected, and not the compiler after it."""
        describe, capture = aot_autograd.create_aot_state, aot_autograd.aot_stage1_graph_capture
        with (
            torch._functorch.config.patch(_SETTINGS),
            replaced(aot_autograd, "create_aot_state", functools.partial(self._corrected, describe)),
            replaced(aot_autograd, "aot_stage1_graph_capture", functools.partial(self._capture, capture)),
            finding_intermediates(self.facts.dependents),
            _unseen_by_ddp(),
        ):
            yield

    def _corrected(self, step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with corrections(self.gm), hinting_bodies(self.gm):
            return step(*args, **kwargs)

    def _capture(self, capture: Callable[..., Any], state: Any, *args: Any, **kwargs: Any) -> Any:
        if self.facts.placement:  # A compiler may trace further graphs for itself.
            return capture(state, *args, **kwargs)
        self.facts.needs_autograd = state.needs_autograd
        state.fw_metadata.bw_donated_idxs = []  # The backward pass would take None for some.
        written = [index for index, info in enumerate(state.fw_metadata.input_info) if info.mutates_data]
        refuse_lost_storage(self._original, written)
        self.facts.placement = Placement.of(self._real_inputs, written, addressed_inputs(self._original))
        captured = self._corrected(capture, state, *args, **kwargs)
        refuse_writes_through_gaps(self.gm, captured.graph_module)
        if any(node.meta.get("custom") for node in nodes_of(self.gm)):
            settle_backward_hints(captured.graph_module)
            self.facts.honoured_hints = hints.steer_partitioner(captured.graph_module)
        return captured


@contextlib.contextmanager
def _unseen_by_ddp() -> Iterator[None]:
    """DistributedDataParallel would call the code on fake tensors. After a hit it cannot, and ranks must not differ."""
    context, calls = TracingContext.try_get(), counters["aot_autograd"]["total"]
    try:
        with replaced(context, "fakify_first_call", False) if context else contextlib.nullcontext():
            yield
    finally:
        counters["aot_autograd"]["total"] = calls


def _refuse_before_tracing(dynamo_graph: DynamoGraph) -> None:
    gm = dynamo_graph.gm
    if not dynamo_graph.is_checked:
        dynamo_graph.refuse_if_mistraced()
    if calls_of(gm, "autograd_function_apply", "register_hook"):
        _refuse_lost_function(gm)
        if any(written_by(node) is not None for nested in nested_modules(gm) for node in nodes_of(nested)):
            refuse_a_wrong_trace(dynamo_graph)


def _refuse_lost_function(gm: GraphModule) -> None:
    """AOTAutograd takes a returned view from its base again, which skips the gradient of a function in between."""
    returned = _storages([example_value(node) for node in gm.graph.output_node().all_input_nodes])
    for call in calls_of(gm, "autograd_function_apply"):
        taken = _storages([example_value(node) for node in call.all_input_nodes])
        if returned & taken & _storages(example_value(call)):
            raise MistracedError("the graph returns a view that a custom function has made of its input")


def _storages(values: Any) -> set[int | None]:
    leaves = torch.utils._pytree.tree_leaves(values)
    return {storage_of(each) for each in leaves if isinstance(each, torch.Tensor) and each.requires_grad} - {None}
