"""Runs AOTAutograd's first stage."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo.exc import exceptions_allowed_to_be_fallback
from torch._functorch.aot_autograd import aot_export_joint_with_descriptors
from torch.fx.experimental.symbolic_shapes import PropagateUnbackedSymInts
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from fxfarm.errors import UnsupportedError, with_type
from fxfarm.ir.symbols import SYMBOLIC
from fxfarm.tracing.backward_hints import hinting_bodies
from fxfarm.tracing.corrections import corrections


@dataclass
class Joint:
    """A pure ATen graph, with the inputs and outputs that ir/convention.hpp lists."""

    module: Any
    #: AOTAutograd's `ViewAndMutationMeta`.
    metadata: Any
    needs_autograd: bool

    @property
    def inputs(self) -> list[Any]:
        return list(self.module.graph.find_nodes(op="placeholder"))

    @property
    def outputs(self) -> list[Any]:
        return list(self.module.graph.output_node().args[0])

    @outputs.setter
    def outputs(self, outputs: Sequence[Any]) -> None:
        self.module.graph.output_node().args = (tuple(outputs),)

    @property
    def mutated_inputs(self) -> list[int]:
        return list(self.metadata.mutated_inp_runtime_indices)

    @property
    def forward_results(self) -> int:
        return len(self.mutated_inputs) + len(self.metadata.output_info) + self.metadata.num_intermediate_bases


def capture(module: Any, inputs: Sequence[Any]) -> Joint:
    _check_inputs(inputs)
    for name, _ in (*module.named_parameters(), *module.named_buffers()):
        raise UnsupportedError(f"the graph holds the tensor {name} itself, in place of taking it as an input")
    with contextlib.ExitStack() as stack:
        # The first form of a mutating custom op is the IR's own: the op, and copies of what it writes to.
        stack.enter_context(torch._inductor.config.patch(enable_auto_functionalized_v2=False))
        # Keeps a random op whose result is unused, since it advances the generator.
        stack.enter_context(torch._inductor.config.patch(fallback_random=True))
        stack.enter_context(corrections(module))
        stack.enter_context(hinting_bodies(module))
        stack.enter_context(torch._functorch.config.patch(unlift_effect_tokens=False, functionalize_rng_ops=False))
        try:
            exported = aot_export_joint_with_descriptors(
                stack, module, tuple(inputs), keep_inference_input_mutations=False
            )
        except exceptions_allowed_to_be_fallback as error:  # Dynamo would take it, and run the frame with no report.
            raise UnsupportedError(f"PyTorch cannot trace the graph: {with_type(error)}") from error
    if exported._aot_graph_capture.maybe_subclass_meta is not None:
        raise UnsupportedError("the graph makes a tensor subclass, which only Python can put together")
    if any(wrapper.needs_post_compile for wrapper in exported._aot_graph_capture.wrappers):
        raise UnsupportedError("the graph writes to an input that is a conjugated or negated view of another")
    state = exported._aot_state
    joint = Joint(exported.graph_module, state.fw_metadata, state.needs_autograd)
    _remove_tokens(joint)
    return joint


def run_graph(module: Any, inputs: Sequence[Any]) -> Any:
    """Calls a module inside one that is being captured. A graph's nodes hand on their source lines and hints."""
    if not isinstance(module, torch.fx.GraphModule):
        return module(*inputs)
    with torch.fx.traceback.preserve_node_meta():
        return PropagateUnbackedSymInts(module).run(*inputs)


def _check_inputs(inputs: Sequence[Any]) -> None:
    for value in inputs:
        if is_traceable_wrapper_subclass(value):
            raise UnsupportedError(f"an input is the tensor subclass {type(value).__name__}")
        if not isinstance(value, (torch.Tensor, *SYMBOLIC, int, float, type(None))):
            raise UnsupportedError(f"an input is a {type(value).__name__}, which is no tensor or number")


def _remove_tokens(joint: Joint) -> None:
    """Effect tokens only order ops, which the IR does by their place in the graph."""
    forward, backward = len(joint.metadata.tokens), joint.metadata.num_backward_tokens
    inputs, outputs = joint.inputs, joint.outputs
    joint.outputs = outputs[forward : len(outputs) - backward]
    for token in inputs[:forward] + inputs[len(inputs) - backward :]:
        token.replace_all_uses_with(None)
        joint.module.graph.erase_node(token)
